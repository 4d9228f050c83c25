#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace kiln::pt2 {

/// Arithmetic on sizes, or a condition on them.
struct Formula {
  enum class Kind : std::uint8_t { Integer, Real, Variable, Call };

  Kind kind = Kind::Integer;
  std::int64_t integer = 0;
  double real = 0;
  /// The variable, or the operation as Python's `operator` and `math` name it, such as "floordiv".
  std::string name;
  std::vector<Formula> operands;

  static Formula of(std::int64_t number) { return {.integer = number}; }
  static Formula variable(std::string name) { return {.kind = Kind::Variable, .name = std::move(name)}; }
  static Formula call(std::string operation, std::vector<Formula> operands) {
    return {.kind = Kind::Call, .name = std::move(operation), .operands = std::move(operands)};
  }

  bool is(std::string_view operation, std::size_t operand_count = 2) const {
    return kind == Kind::Call && name == operation && operands.size() == operand_count;
  }

  /// In Python's syntax.
  std::string text() const;
  std::set<std::string> variables() const;
  /// The formula with these variables replaced.
  Formula with(const std::map<std::string, Formula>& replacements) const;
};

/// The operation of a function such as `_operator.and_`, `math.ceil` or `torch.sym_max`.
std::string operation_of(const std::string& function);

/// Reads a guard, as in `L['x'].size()[0] % 2 == 0`, or a size, as in `Add(Symbol('s0'), Integer(1))`.
///
/// A variable is named by its path, which here is "L.x.size.0". Throws an Error if the text is no such formula.
Formula parse_formula(const std::string& python);
/// The same for a size, but nothing unless it has only sums, products, divisions and extremes of integers.
std::optional<Formula> parse_size(const std::string& python);

}  // namespace kiln::pt2
