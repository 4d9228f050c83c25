#pragma once

// The plain values of pipelines and reports.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace kiln {

/// A value as a pipeline can spell it: an option, an example input, a metric.
struct Literal {
  using List = std::vector<Literal>;
  using Table = std::vector<std::pair<std::string, Literal>>;

  using Variant = std::variant<bool, std::int64_t, double, std::string, List, Table>;

  // Clang cannot complete a pair that holds an aggregate that holds such pairs.
  Literal() : value(false) {}
  Literal(Variant content) : value(std::move(content)) {}

  Variant value;

  /// The content, if it is of that type. Otherwise null.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }

  bool operator==(const Literal& other) const;
};

/// The value of a key, or null.
const Literal* find(const Literal::Table& table, std::string_view key);

/// The value in TOML's spelling.
std::string to_string(const Literal& literal);

/// Text as it is, and any other value in TOML's spelling.
std::string to_text(const Literal& literal);

}  // namespace kiln
