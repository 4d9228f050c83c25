#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <variant>

#include <kiln/model/inputs.hpp>
#include <kiln/support/literal.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

/// What a stage does to the model's outputs. Verification holds it to its word.
enum class Effect : std::uint8_t { Preserves, Approximates, Redefines };

/// An option for which 1 and 1.0 mean different things.
using Amount = std::variant<std::int64_t, double>;

/// An option that takes `"logits"` or `0`.
struct NameOrIndex {
  std::string text;
};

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
  NameOrIndex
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

  Option& required();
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

}  // namespace detail

/// All that the engine knows of a stage. Validation and `kiln stages` both come from it.
class Declaration {
 public:
  Declaration& summary(std::string text);
  Declaration& effect(Effect effect);
  /// Approximates, by computing in int8 or a 16-bit type. Runtimes differ in how they round those.
  Declaration& reduces_precision();
  /// Something that an earlier stage must provide, such as "model".
  Declaration& needs(std::string what);
  /// Providing "model" starts afresh, with a new reference and a new entry point.
  Declaration& provides(std::string what);
  /// Provides something that is made from the model, and so is gone once a stage changes its outputs.
  Declaration& derives(std::string what);
  /// Redefines the model as part of a larger one, with a new entry point. It is applied to every earlier state too, so
  /// that they stay comparable. The option named here holds the new example inputs.
  Declaration& encloses(std::string inputs_option, std::string help);

  /// Runs the checks and gates of earlier stages on what it writes.
  Declaration& publishes();

  /// Binds an option to a member of the stage. The member's present value is the default.
  template <class T>
  Option& option(std::string name, T& member, std::string help) {
    Option& added = bind<T>(std::move(name), member, std::move(help));
    added.default_value = detail::OptionTraits<T>::show(member);
    return added;
  }

  /// Binds an option that has no default.
  template <class T>
  Option& option(std::string name, std::optional<T>& member, std::string help) {
    return bind<T>(std::move(name), member, std::move(help));
  }

  const std::string& summary() const { return summary_; }
  Effect effect() const { return effect_; }
  bool is_precision_reduced() const { return reduces_precision_; }
  const Names& needed() const { return needed_; }
  const Names& provided() const { return provided_; }
  const Names& derived() const { return derived_; }
  const std::deque<Option>& options() const { return options_; }
  bool provides_model() const;
  bool is_enclosing() const;
  bool is_publishing() const { return publishes_; }
  bool starts_entry_point() const { return provides_model() || is_enclosing(); }

 private:
  template <class T, class Member>
  Option& bind(std::string name, Member& member, std::string help) {
    using Traits = detail::OptionTraits<T>;
    return add(std::move(name), std::move(help), Traits::type,
               [&member](const Literal& literal) { member = Traits::read(literal); });
  }
  Option& add(std::string name, std::string help, OptionType type, std::function<void(const Literal&)> assign);

  std::string summary_;
  Effect effect_ = Effect::Preserves;
  bool reduces_precision_ = false;
  bool publishes_ = false;
  Names needed_;
  Names provided_;
  Names derived_;
  std::deque<Option> options_;
};

}  // namespace kiln
