#include "pattern.hpp"

#include <map>
#include <regex>

namespace kiln {

std::optional<Names> match_line(const std::string& pattern, const std::string& line) {
  constexpr std::size_t longest_line = 4096;  // The matcher recurses once for each character.
  thread_local std::map<std::string, std::regex> compiled;
  std::smatch groups;
  if (line.size() > longest_line ||
      !std::regex_match(line, groups, compiled.try_emplace(pattern, pattern).first->second))
    return std::nullopt;
  return Names(groups.begin() + 1, groups.end());
}

}  // namespace kiln
