#include "document/glob.hpp"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

namespace kiln {
namespace {

using Paths = std::set<std::filesystem::path>;

void add_matches(const std::filesystem::path& folder, const std::filesystem::path& from, const std::string& part,
                 Paths& found) {
  std::error_code ignored;
  if (std::filesystem::exists(folder / from / part, ignored)) {
    found.insert(part.empty() ? from : from / part);
    return;
  }
  if (part == "**") found.insert(from);
  for (const auto& entry : std::filesystem::directory_iterator(folder / from, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') && !part.starts_with('.')) continue;
    if (part != "**" && matches_glob(part, name)) found.insert(from / name);
    if (part == "**" && entry.is_directory(ignored) && !entry.is_symlink(ignored))
      add_matches(folder, from / name, part, found);
  }
}

}  // namespace

Names expand_glob(const std::filesystem::path& folder, const std::string& pattern) {
  Paths matches{""};
  for (const auto& part : std::filesystem::path(pattern)) {
    for (const auto& from : std::exchange(matches, {})) add_matches(folder, from, part, matches);
  }
  matches.erase("");
  Names names(matches.begin(), matches.end());
  std::ranges::sort(names, [](const auto& a, const auto& b) { return ::strverscmp(a.c_str(), b.c_str()) < 0; });
  return names;
}

}  // namespace kiln
