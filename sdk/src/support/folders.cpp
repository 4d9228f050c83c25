#include <algorithm>
#include <format>
#include <set>

#include <kiln/staging.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/folders.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/text.hpp>

namespace kiln {
namespace fs = std::filesystem;
namespace {

constexpr const char* manifest_name = ".kiln.files";

std::set<std::string> files_of_manifest(const fs::path& folder) {
  if (!has_manifest(folder)) return {};
  const auto lines = split(map_file(folder / manifest_name).view, '\n');
  return {lines.begin(), lines.end()};
}

fs::path real_path(const fs::path& path) {
  std::error_code error;
  const auto real = fs::weakly_canonical(fs::absolute(path), error);
  return error ? fs::absolute(path) : real;
}

}  // namespace

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : places::entries(folder)) {
    if (fs::is_symlink(entry) || !places::is_folder(entry)) {
      files.push_back(entry.filename());
    } else {
      for (const auto& inner : files_in(entry)) files.push_back(entry.filename() / inner);
    }
  }
  std::ranges::sort(files, {}, &fs::path::native);
  return files;
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return real_path(path).native().starts_with((real_path(folder) / "").native());
}

void write_manifest(const fs::path& folder) {
  Names lines{manifest_name};
  for (const auto& file : files_in(folder)) {
    if (file.native().find('\n') != std::string::npos)
      throw Error("a file of the artifact has a line break in its name", "give it a plain name");
    lines.push_back(file);
  }
  write_file(folder / manifest_name, join(lines, "\n") + "\n");
}

bool has_manifest(const fs::path& path) {
  return places::is_visible(path / manifest_name) && places::is_file(path / manifest_name);
}

bool holds_its_manifest(const fs::path& path) {
  if (!has_manifest(path)) return false;
  const auto files = files_in(path);
  const std::set<std::string> present(files.begin(), files.end());
  return std::ranges::all_of(files_of_manifest(path),
                             [&](const auto& name) { return name.empty() || present.contains(name); });
}

void require_replaceable_folder(const fs::path& path) {
  if (!fs::exists(path)) return;
  if (!fs::is_directory(path))
    throw Error(display(path) + " is a file, where a folder is to go", "remove it, or choose another path",
                Status::Invalid);
  const auto own = files_of_manifest(path);
  Names others;
  for (const auto& file : files_in(path)) {
    if (!own.contains(file) && !file.native().starts_with(".kiln/")) others.push_back(file);
  }
  if (others.empty()) return;
  throw Error(std::format("{} would be replaced whole, but it holds {}, which kiln did not publish with it",
                          display(path), list_names(others)),
              "move that elsewhere, or choose another path", Status::Invalid);
}

}  // namespace kiln
