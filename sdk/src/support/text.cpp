#include <algorithm>
#include <cctype>
#include <format>
#include <map>
#include <ranges>
#include <sstream>

#include <fnmatch.h>

#include <kiln/support/places.hpp>
#include <kiln/support/text.hpp>

namespace kiln {
namespace {

/// Edits from one word to the other, ignoring case. Swapping two neighbours is one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); };
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const std::size_t replaced = cost[i - 1][j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1);
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, replaced});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string join(const Names& parts, std::string_view separator) {
  std::string joined;
  for (const auto& part : parts) {
    if (&part != parts.data()) joined += separator;
    joined += part;
  }
  return joined;
}

Names split(std::string_view text, char separator) {
  Names parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

std::string list_names(const Names& names, std::size_t most) {
  if (names.empty()) return "none";
  Names shown;
  for (const auto& name : names | std::views::take(most)) shown.push_back("`" + name + "`");
  return join(shown, ", ") + (names.size() > most ? std::format(" and {} more", names.size() - most) : "");
}

std::string count_of(std::size_t count, std::string_view noun) {
  return std::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return std::format("{} B", bytes);
  auto size = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB"}) {
    size /= 1024;
    if (size < 1024) return std::format("{:.1f} {}", size, unit);
  }
  return std::format("{:.2f} GiB", size / 1024);
}

std::string format_duration(double seconds) {
  if (seconds < 120) return std::format("{:.3g} s", seconds);
  return seconds < 7200 ? std::format("{:.1f} min", seconds / 60) : std::format("{:.1f} h", seconds / 3600);
}

std::optional<double> parse_duration(std::string_view text) {
  static const std::map<char, double> units{{'s', 1}, {'m', 60}, {'h', 3600}, {'d', 86400}, {'w', 604800}};
  double seconds = 0;
  std::istringstream parts{std::string(text)};
  while (!(parts >> std::ws).eof()) {
    double count = 0;
    char unit = 0;
    if (!(parts >> count >> unit) || count < 0 || !units.contains(unit)) return std::nullopt;
    seconds += count * units.at(unit);
  }
  return seconds > 0 ? std::optional(seconds) : std::nullopt;
}

std::string format_shape(std::span<const std::int64_t> shape) {
  Names sizes;
  for (const auto size : shape) sizes.push_back(std::to_string(size));
  return "[" + join(sizes, ", ") + "]";
}

std::string display(const std::filesystem::path& path) {
  if (places::is_remote(path)) return places::full_name(path);
  const auto relative = path.lexically_relative(std::filesystem::current_path());
  return relative.empty() || *relative.begin() == ".." ? path.string() : relative.string();
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-./:=+,@").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::optional<std::string> closest(std::string_view word, const Names& candidates) {
  constexpr std::size_t longest_word = 256;  // The distance takes quadratic time.
  if (word.size() > longest_word) return std::nullopt;
  std::optional<std::string> best;
  std::size_t limit = std::max<std::size_t>(word.size() / 3, 1) + 1;
  for (const auto& candidate : candidates) {
    if (std::max(word.size(), candidate.size()) - std::min(word.size(), candidate.size()) >= limit) continue;
    if (const auto distance = edit_distance(word, candidate); distance < limit) {
      best = candidate;
      limit = distance;
    }
  }
  return best;
}

std::string suggest(std::string_view word, const Names& candidates, std::size_t most) {
  if (const auto close = closest(word, candidates)) return std::format("did you mean `{}`?", *close);
  return candidates.empty() ? "there are none to choose from" : "choose from " + list_names(candidates, most);
}

bool matches_glob(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::string child_name(std::string_view parent, std::string_view child) {
  return std::string(parent).append(parent.empty() || child.empty() ? "" : ".").append(child);
}

std::string parent_name(std::string_view name) {
  const auto dot = name.rfind('.');
  return std::string(dot == std::string_view::npos ? "" : name.substr(0, dot));
}

std::string leaf_name(std::string_view name) { return std::string(name.substr(name.rfind('.') + 1)); }

bool is_within(std::string_view name, std::string_view ancestor) {
  return ancestor.empty() || name == ancestor || (name.starts_with(ancestor) && name[ancestor.size()] == '.');
}

bool is_within_any(std::string_view name, const Names& ancestors) {
  return std::ranges::any_of(ancestors, [&](const auto& ancestor) { return is_within(name, ancestor); });
}

bool is_within_one_of(std::string_view name, const std::set<std::string>& ancestors) {
  std::string part(name);
  while (!part.empty() && !ancestors.contains(part)) part = parent_name(part);
  return ancestors.contains(part);
}

std::string relative_name(std::string_view name, std::string_view ancestor) {
  return std::string(ancestor.empty() ? name : name.substr(std::min(name.size(), ancestor.size() + 1)));
}

}  // namespace kiln
