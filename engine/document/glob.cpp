#include "document/glob.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include <kiln/support/places.hpp>

namespace kiln {
namespace {

using Paths = std::set<std::filesystem::path>;

std::vector<std::filesystem::path> readable_entries(const std::filesystem::path& folder) {
  try {
    return places::entries(folder);
  } catch (const std::filesystem::filesystem_error&) {
    return {};
  }
}

bool has_wildcard(const std::string& part) { return part.find_first_of("*?[") != std::string::npos; }

void add_matches(const std::filesystem::path& folder, const std::filesystem::path& from, const std::string& part,
                 Paths& found) {
  // A store then knows from the listing whether the part exists as it is written.
  const auto entries = has_wildcard(part) ? readable_entries(folder / from) : std::vector<std::filesystem::path>();
  if (places::is_visible(folder / from / part)) {
    found.insert(part.empty() ? from : from / part);
    return;
  }
  if (part == "**") found.insert(from);
  for (const auto& entry : entries) {
    const std::string name = entry.filename();
    if (name.starts_with('.') && !part.starts_with('.')) continue;
    if (part != "**" && matches_glob(part, name)) found.insert(from / name);
    if (part == "**" && places::is_visible(entry) && places::is_folder(entry) && !std::filesystem::is_symlink(entry))
      add_matches(folder, from / name, part, found);
  }
}

/// The oldest first. One that is gone, as when the trainer rotates its checkpoints, counts as the oldest.
void sort_by_time(const std::filesystem::path& folder, Names& paths) {
  std::multimap<std::optional<places::Time>, std::string> by_time;
  for (const auto& path : paths) by_time.emplace(places::written(folder / places::located(path)), path);
  std::ranges::copy(std::views::values(by_time), paths.begin());
}

}  // namespace

Names expand_glob(const std::filesystem::path& folder, const std::string& pattern) {
  const auto whole = places::located(pattern);
  const std::vector<std::filesystem::path> parts(whole.begin(), whole.end());
  // The folders before the first wildcard are not looked at, since a store may let only what lies below them be listed.
  auto part = parts.begin();
  std::filesystem::path start;
  while (parts.end() - part > 1 && !has_wildcard(*part)) start /= *part++;

  Paths matches{start};
  for (; part != parts.end(); ++part) {
    for (const auto& from : std::exchange(matches, {})) add_matches(folder, from, *part, matches);
  }
  matches.erase("");
  Names names;
  for (const auto& match : matches) names.push_back(places::is_remote(pattern) ? display(match) : match.string());
  std::ranges::sort(names, [](const auto& a, const auto& b) { return ::strverscmp(a.c_str(), b.c_str()) < 0; });
  return names;
}

Names Pick::matches() const {
  auto paths = expand_glob(folder, pattern);
  if (is_by_time) sort_by_time(folder, paths);
  return paths;
}

}  // namespace kiln
