#include "retention.hpp"

#include <algorithm>
#include <ranges>

#include <kiln/support/folders.hpp>

#include "triton/repository.hpp"
#include "versions.hpp"

namespace kiln::save {
namespace {

namespace fs = std::filesystem;

/// Data is named `model.onnx.DIGITS.data`, after the end of its hash.
constexpr std::size_t digits_in_name = 16;

bool is_read(const fs::path& file, const Context& context) {
  const auto* sources = context.find(job_sources);
  return sources && (*sources)->replaced_by(file);
}

bool is_removable(const fs::path& version, const Ledger::Files& own, const Context& context) {
  return !fs::is_symlink(version) && std::ranges::all_of(files_in(version), [&](const fs::path& name) {
    const auto file = version / name;
    return own.contains(name) && !fs::is_symlink(file) && !is_read(file, context) &&
           places::hash_of_bytes(file) == own.at(name);
  });
}

/// No request of the run that began it can still arrive, since S3 takes one for only 15 minutes.
bool is_abandoned(const fs::path& version) { return age_of(version) > 3600; }

/// A reader sees the version whole, or not at all.
void remove_version(const Destination& destination, const fs::path& version, const Context& context) {
  if (!places::is_remote(version)) {
    const Staging bin(destination.staged_as(destination.path));
    context.notify(event::StagingOpened{bin.folder()});
    fs::rename(version, bin.main_file());
    return;
  }
  auto files = files_in(version);
  const auto rank = [&](const fs::path& file) {
    return std::pair(file == destination.path.filename(),
                     registry::name_for_alias("format", file.extension()).has_value());
  };
  std::ranges::stable_sort(files, std::greater(), rank);
  for (const auto& file : files) places::remove(version / file);
}

}  // namespace

std::set<std::uint64_t> versions_in_use(const fs::path& model) {
  const auto folder = model.parent_path();
  auto numbers = triton::pinned_versions(folder);
  for (const auto& entry : places::entries(folder)) {
    if (!fs::is_symlink(entry)) continue;
    const Versions versions(model);
    for (const auto number : versions.numbers) {
      if (is_inside(entry / model.filename(), folder / std::to_string(number))) numbers.insert(number);
    }
  }
  return numbers;
}

void remove_old_versions(const Destination& destination, const Ledger& ledger, std::uint64_t newest,
                         const std::set<std::uint64_t>& in_use, const Context& context) {
  const auto folder = destination.path.parent_path();
  auto room = destination.kept_versions.value() - 1;
  for (const auto& [number, files] : ledger.versions | std::views::reverse) {
    const auto version = folder / std::to_string(number);
    if (number >= newest || !places::is_folder(version)) continue;
    const auto is_there = [&](const auto& entry) { return places::exists(version / entry.first); };
    if (std::ranges::all_of(files, is_there) ? room-- > 0 : !places::is_remote(version) || !is_abandoned(version))
      continue;
    if (in_use.contains(number) || !is_removable(version, files, context)) {
      context.info(display(version) + " stays, since it is in use or has been changed");
      continue;
    }
    remove_version(destination, version, context);
    context.info("removed " + display(version));
  }
}

std::vector<fs::path> old_data_of(const fs::path& model, const Names& own) {
  const auto prefix = model.filename().string() + ".";
  auto files = places::entries(model.parent_path());
  std::erase_if(files, [&](const fs::path& file) {
    const std::string stem = file.stem();
    return file.extension() != ".data" || !stem.starts_with(prefix) || stem.size() != prefix.size() + digits_in_name ||
           std::ranges::count(own, file.filename().string()) > 0 || fs::is_symlink(file) || !places::is_file(file);
  });
  // Data that is newer than the model was left by a run that never finished. A store may give whole seconds.
  const auto published = places::written(model).value_or(places::Time()) + std::chrono::seconds(1);
  const auto rank = [&](const fs::path& file) {
    return std::pair(places::written(file) < published, places::written(file));
  };
  std::ranges::sort(files, [&](const auto& one, const auto& other) { return rank(one) > rank(other); });
  return files;
}

void remove_old_data(const std::vector<fs::path>& files, std::int64_t kept, const Context& context) {
  for (const auto& file : files) {
    const bool is_own = places::hash_of_bytes(file).ends_with(file.stem().extension().string().substr(1));
    if (!is_own || is_read(file, context) || kept-- > 0) continue;
    places::remove(file);
    context.info("removed " + display(file));
  }
}

}  // namespace kiln::save
