#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

using Names = std::vector<std::string>;

std::string join(const Names& parts, std::string_view separator);
Names split(std::string_view text, char separator);

/// "`a`, `b` and 3 more"
std::string list_names(const Names& names, std::size_t most = 8);

/// "1 weight", "2 weights"
std::string count_of(std::size_t count, std::string_view noun);

std::string format_bytes(std::uint64_t bytes);
/// "36.0 h"
std::string format_duration(double seconds);
/// The seconds of "90s", "1.5h" or "1d12h". Nothing if the text is no positive duration.
std::optional<double> parse_duration(std::string_view text);
std::string format_shape(std::span<const std::int64_t> shape);

/// A path as the user would type it: from the working directory if it lies below, else absolute.
std::string display(const std::filesystem::path& path);

/// The candidate that `word` is probably a slip for.
std::optional<std::string> closest(std::string_view word, const Names& candidates);

/// "did you mean `a`?" where one candidate is close, else the candidates.
std::string suggest(std::string_view word, const Names& candidates, std::size_t most = 24);

bool matches_glob(const std::string& pattern, const std::string& name);

// Layers and weights have dotted names, such as "encoder.0.weight". The root's is empty.
std::string child_name(std::string_view parent, std::string_view child);
std::string parent_name(std::string_view name);
std::string leaf_name(std::string_view name);
bool is_within(std::string_view name, std::string_view ancestor);
bool is_within_any(std::string_view name, const Names& ancestors);
/// The same, in a time that does not grow with their number.
bool is_within_one_of(std::string_view name, const std::set<std::string>& ancestors);
/// `name` as seen from an ancestor that it is within.
std::string relative_name(std::string_view name, std::string_view ancestor);

}  // namespace kiln
