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

std::string without_folders(std::string_view file) {
  if (file.starts_with(".../") || file.starts_with("code/__torch__") || file.starts_with('<')) return std::string(file);
  for (const std::string_view library : {"-packages/torch/", "/torchkiln/_"}) {
    if (const auto start = file.rfind(library); start != std::string_view::npos)
      return std::string("...").append(file.substr(start + library.find('/')));
  }
  return std::string(file.substr(file.find_last_of("/\\") + 1));
}

std::string with_bare_frames(std::string_view stack) {
  // The operators of a trace share most of their frames, and matching is slow.
  thread_local std::map<std::string, std::string> known;
  auto lines = split(stack, '\n');
  for (auto& line : lines) {
    if (line.find_first_of("/\\") == std::string::npos) continue;
    const auto [entry, is_new] = known.try_emplace(line, line);
    const bool is_traceback = line.starts_with(' ') || line.starts_with("File \"");
    if (const auto frame = is_new ? match_line(is_traceback ? python_frame : traced_frame, line) : std::nullopt)
      entry->second.replace(line.find(frame->front()), frame->front().size(), without_folders(frame->front()));
    line = entry->second;
  }
  return join(lines, "\n");
}

}  // namespace kiln
