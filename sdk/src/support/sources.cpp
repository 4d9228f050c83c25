#include <format>

#include <sys/stat.h>

#include <kiln/support/error.hpp>
#include <kiln/support/folders.hpp>
#include <kiln/support/places.hpp>
#include <kiln/support/sources.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

std::string file_identity(const std::filesystem::path& path) {
  if (places::is_remote(path)) return places::full_name(path);
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0) return std::format("{}:{}", status.st_dev, status.st_ino);
  std::error_code error;
  const auto real = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  return error ? path : real;
}

void Sources::add(const std::filesystem::path& path) { by_identity_.emplace(file_identity(path), path); }

std::optional<std::filesystem::path> Sources::replaced_by(const std::filesystem::path& destination) const {
  if (const auto found = by_identity_.find(file_identity(destination)); found != by_identity_.end())
    return found->second;
  if (std::error_code ignored; !std::filesystem::is_directory(destination, ignored)) return std::nullopt;
  for (const auto& [identity, source] : by_identity_) {
    if (is_inside(source, destination)) return source;
  }
  return std::nullopt;
}

void Sources::require_spared(const std::filesystem::path& destination, const std::string& writer) const {
  if (const auto source = replaced_by(destination)) {
    throw Error(std::format("{} would write over {}, which the run reads", writer, display(*source)),
                "choose another path", Status::Invalid);
  }
}

}  // namespace kiln
