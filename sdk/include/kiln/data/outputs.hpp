#pragma once

// Comparing what two models, or a model and a file, have computed.

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/ivalue.h>

namespace kiln {

/// The tensors, numbers and strings in a nested value, in order (dictionaries by key), each with a name for messages.
using Leaves = std::vector<std::pair<std::string, c10::IValue>>;
/// The leaves of a model's outputs.
Leaves flatten(const c10::IValue& value);
/// What a pipeline calls a leaf: `output[a][0]` is `a.0`, and a lone tensor is `0`.
std::string output_name(std::string_view label);

/// The distance within which outputs count as the same, unless a pipeline says otherwise.
inline constexpr double default_tolerance = 1e-4;

/// How far one set of outputs is from another.
struct Distance {
  double error = 0;                 ///< The largest relative L2 distance among floating-point outputs.
  std::string worst;                ///< The output that has it.
  std::optional<double> agreement;  ///< The smallest share of equal elements among the other outputs.
  std::string mismatch;             ///< A difference that no number measures, as of shape. It makes `error` infinite.

  /// Whether the floats are that close, and all else is equal.
  bool within(double tolerance) const { return error <= tolerance && agreement.value_or(1) == 1; }
  /// What differs, as a clause for a message.
  std::string describe(double tolerance) const;
  /// Keeps the worse of each measure.
  void include(const Distance& other);
};

/// How far `actual` is from `expected`. It reports a difference of structure as a `mismatch`, and does not throw.
Distance measure(const Leaves& actual, const Leaves& expected);
Distance measure(const c10::IValue& actual, const c10::IValue& expected);

}  // namespace kiln
