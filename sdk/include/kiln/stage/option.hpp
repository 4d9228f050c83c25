#pragma once

// The options that stages and formats declare, and the types that their members may have.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include <kiln/support/literal.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

/// An option for which 1 and 1.0 mean different things.
using Amount = std::variant<std::int64_t, double>;

/// An option that takes `"logits"` or `0`.
struct NameOrIndex {
  std::string text;
};

/// What a pipeline may write as an option's value. It follows from the type of the member.
enum class OptionType : std::uint8_t {
  Boolean,
  Integer,
  Number,
  CountOrFraction,
  Text,
  Path,
  TextList,
  Table,
  IntegerList,
  Inputs,
  NameOrIndex,
  PathList,
  NumberList
};

/// One option of a stage. The engine checks a pipeline's value against it before `assign` sees the value.
struct Option {
  enum class Access : std::uint8_t { None, Reads, Writes };

  std::string name;
  std::string help;
  OptionType type{};
  std::function<void(const Literal&)> assign;
  std::optional<Literal> default_value;
  bool is_required = false;
  std::optional<double> minimum;
  std::optional<double> maximum;
  Names allowed;
  Access access = Access::None;

  bool takes_paths() const { return type == OptionType::Path || type == OptionType::PathList; }

  /// The pipeline must set it.
  Option& required();
  /// The numbers that it may have, with both ends included.
  Option& range(double least, std::optional<double> most = std::nullopt);
  /// The values that text may have, or the keys that a table may have.
  Option& choices(Names values);
  /// The path must exist before the run.
  Option& reads();
  /// No other stage may read or write the path.
  Option& writes();
};

namespace detail {

/// How a member of type T is filled from a checked value, and shown as a default.
template <class T>
struct OptionTraits;

template <class T, OptionType Type>
struct PlainOption {
  static constexpr OptionType type = Type;
  static T read(const Literal& literal) { return std::get<T>(literal.value); }
  static Literal show(const T& value) { return {value}; }
};

template <>
struct OptionTraits<bool> : PlainOption<bool, OptionType::Boolean> {};
template <>
struct OptionTraits<std::int64_t> : PlainOption<std::int64_t, OptionType::Integer> {};
template <>
struct OptionTraits<double> : PlainOption<double, OptionType::Number> {};
template <>
struct OptionTraits<std::string> : PlainOption<std::string, OptionType::Text> {};
template <>
struct OptionTraits<Literal::Table> : PlainOption<Literal::Table, OptionType::Table> {};

template <>
struct OptionTraits<std::filesystem::path> {
  static constexpr OptionType type = OptionType::Path;
  static std::filesystem::path read(const Literal& literal);
  static Literal show(const std::filesystem::path& value);
};

/// A pipeline may give one path, or a list that is not empty.
template <>
struct OptionTraits<std::vector<std::filesystem::path>> {
  static constexpr OptionType type = OptionType::PathList;
  static std::vector<std::filesystem::path> read(const Literal& literal);
  static Literal show(const std::vector<std::filesystem::path>& value);
};

template <>
struct OptionTraits<Names> {
  static constexpr OptionType type = OptionType::TextList;
  static Names read(const Literal& literal);
  static Literal show(const Names& value);
};

template <>
struct OptionTraits<std::vector<std::int64_t>> {
  static constexpr OptionType type = OptionType::IntegerList;
  static std::vector<std::int64_t> read(const Literal& literal);
  static Literal show(const std::vector<std::int64_t>& value);
};

/// A pipeline may give one number, or a list.
template <>
struct OptionTraits<std::vector<double>> {
  static constexpr OptionType type = OptionType::NumberList;
  static std::vector<double> read(const Literal& literal);
  static Literal show(const std::vector<double>& value);
};

template <>
struct OptionTraits<NameOrIndex> {
  static constexpr OptionType type = OptionType::NameOrIndex;
  static NameOrIndex read(const Literal& literal) { return {to_text(literal)}; }
  static Literal show(const NameOrIndex& value) { return {value.text}; }
};

template <>
struct OptionTraits<Amount> {
  static constexpr OptionType type = OptionType::CountOrFraction;
  static Amount read(const Literal& literal);
  static Literal show(const Amount& value);
};

/// Any value of the table is taken as text.
template <>
struct OptionTraits<std::map<std::string, std::string>> {
  static constexpr OptionType type = OptionType::Table;
  static std::map<std::string, std::string> read(const Literal& literal);
  static Literal show(const std::map<std::string, std::string>& value);
};

}  // namespace detail

}  // namespace kiln
