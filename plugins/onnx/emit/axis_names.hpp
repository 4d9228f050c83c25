#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <kiln/onnx/builder.hpp>

#include "emit/formula.hpp"

namespace kiln::onnx {

/// Names the dynamic axes of the outputs. It follows sizes through the graph, so that an axis is called `length` or
/// `new+past` where it is sure to be that. Any other is named after its output, as in `boxes_0`.
class AxisNames {
 public:
  using Labels = std::map<std::int64_t, std::string>;

  void add_input(const Value& input);
  void follow(const Operation& operation, const Value& result);
  /// For a Concat that every run reaches: its parts have the same sizes along all other axes.
  void equate_parts(const Operation& concat);

  /// The user's labels for some axes of an output, which also name the same sizes in other outputs.
  void choose(const Value& output, const Labels& labels);
  Value::Facts declared(const std::string& name, const Value& output, const Labels& labels);

 private:
  using Formulas = std::vector<Formula>;

  Formula formula_of(const Dim& dim) const;
  Formulas sizes_of(const Value& value) const;
  /// The elements of a number or a short vector, if they are sizes or computed from sizes.
  std::optional<Formulas> elements_of(const Value& value) const;
  std::optional<Formulas> computed_elements(const Operation& operation) const;
  std::optional<Formula> computed_size(const Operation& operation, const Value& result, std::int64_t axis) const;
  /// For an operator that takes sizes or amounts as an operand.
  std::optional<Formula> requested_size(const Operation& operation, const Value& result, std::int64_t axis) const;
  std::optional<Formula> reshaped_size(const Operation& operation, std::int64_t axis) const;
  void follow_slice(const Operation& slice, std::int64_t axis, const std::string& symbol);
  std::optional<Formula> broadcast(const Formula& a, const Formula& b) const;
  bool is_of_inputs(const Formula& size) const;

  std::set<std::string> input_axes_;
  std::map<std::string, Formula> meanings_;    ///< By symbol.
  std::map<std::string, Formula> ceilings_;    ///< By symbol, for a slice that may have met the end of its tensor.
  std::map<std::string, Formulas> elements_;   ///< By the name of the value.
  std::map<std::string, std::string> labels_;  ///< By the text of a formula.
};

}  // namespace kiln::onnx
