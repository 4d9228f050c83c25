#pragma once

// Text for messages, and the dotted names of layers and weights.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// Any list of texts.
using Names = std::vector<std::string>;

/// The parts with the separator between them.
std::string join(const Names& parts, std::string_view separator);
/// The parts between the separators. An empty text has none.
Names split(std::string_view text, char separator);

/// Names for a message, such as "`a`, `b` and 3 more".
std::string list_names(const Names& names, std::size_t most = 8);

/// A number with its noun, such as "1 weight" or "2 weights".
std::string count_of(std::size_t count, std::string_view noun);

/// A size in the unit that suits it.
std::string format_bytes(std::uint64_t bytes);
/// A time in the unit that suits it, such as "36.0 h".
std::string format_duration(double seconds);
/// The seconds of "90s", "1.5h" or "1d12h". Nothing if the text is no positive duration.
std::optional<double> parse_duration(std::string_view text);
/// Sizes in brackets, such as "[2, 3]".
std::string format_shape(std::span<const std::int64_t> shape);

/// A path as the user would type it: from the working directory if it lies below, else whole.
std::string display(const std::filesystem::path& path);

/// A word as it must be typed for a shell to leave it as it is.
std::string shell_word(const std::string& word);

/// The candidate that `word` is probably a slip for.
std::optional<std::string> closest(std::string_view word, const Names& candidates);

/// "did you mean `a`?" where one candidate is close, else the candidates.
std::string suggest(std::string_view word, const Names& candidates, std::size_t most = 24);

/// Whether a whole name fits a pattern with `*`, `?` and `[]`. A `*` crosses dots too.
bool matches_glob(const std::string& pattern, const std::string& name);

/// The dotted name of a layer or weight, such as "encoder.0.weight". That of the whole model is empty.
std::string child_name(std::string_view parent, std::string_view child);
/// All before the last dot, or nothing.
std::string parent_name(std::string_view name);
/// All after the last dot.
std::string leaf_name(std::string_view name);
/// Whether a name is the ancestor, or lies below it.
bool is_within(std::string_view name, std::string_view ancestor);
/// The same for any of several ancestors.
bool is_within_any(std::string_view name, const Names& ancestors);
/// The same, in a time that does not grow with their number.
bool is_within_one_of(std::string_view name, const std::set<std::string>& ancestors);
/// `name` as seen from an ancestor that it is within.
std::string relative_name(std::string_view name, std::string_view ancestor);

}  // namespace kiln
