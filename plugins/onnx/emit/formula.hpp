#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace kiln::onnx {

/// A size as a sum of products of named sizes, such as `2*batch*length+1`.
class Formula {
 public:
  Formula(std::int64_t number = 0);
  explicit Formula(const std::string& name) : terms_{{{name}, 1}} {}

  bool operator==(const Formula&) const = default;
  Formula operator+(const Formula& other) const;
  Formula operator-(const Formula& other) const { return *this + other * -1; }
  Formula operator*(const Formula& other) const;
  /// Nothing unless the divisor is one product that divides every term.
  std::optional<Formula> divided_by(const Formula& divisor) const;

  std::optional<std::int64_t> as_number() const;
  /// Whether no term is negative, so that no sizes make it so.
  bool is_never_negative() const;
  /// Whether it is short enough to read.
  bool is_short() const;
  std::set<std::string> names() const;
  std::string text() const;

 private:
  std::map<std::multiset<std::string>, std::int64_t> terms_;  ///< The factor of each product, which is never 0.
};

}  // namespace kiln::onnx
