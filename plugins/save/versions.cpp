#include "versions.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include <kiln/mapped_file.hpp>

namespace kiln::save {

Versions::Versions(const std::filesystem::path& path) {
  std::map<std::uint64_t, std::filesystem::path> numbered;
  for (const auto& entry : std::filesystem::directory_iterator(path.parent_path())) {
    const std::string name = entry.path().filename();
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
    if (error == std::errc() && *end == '\0') numbered[number] = entry.path() / path.filename();
  }
  for (const auto& [number, file] : numbered) {
    next = number + 1;
    if (std::filesystem::is_regular_file(file)) latest = file;
  }
}

bool holds_same_files(const std::filesystem::path& version, const std::filesystem::path& staged) {
  return std::ranges::all_of(std::filesystem::directory_iterator(staged), [&](const std::filesystem::path& file) {
    const auto twin = version / file.filename();
    return std::filesystem::is_regular_file(twin) && content_hash(twin) == content_hash(file);
  });
}

}  // namespace kiln::save
