#pragma once

// Comparing models that select rows by their scores, as detectors do. Rounding may tip a near tie there, and so change
// the number and the order of the rows. docs/detectors.md explains the method.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <kiln/data/outputs.hpp>
#include <kiln/model/model.hpp>

namespace kiln {

/// How the values of a call choose what it goes on with.
enum class Selection : std::uint8_t {
  None,
  Ranking,  ///< By `topk`, so that the sizes are fixed.
  Rows,     ///< By a threshold or by non-maximum suppression.
};
Selection selection_in(const Model& model, const EntryPoint& entry);

/// Whether an output is empty, or only padding of zeros.
bool finds_nothing(const c10::IValue& outputs);

/// What one run gave, and the values by which it took its decisions.
struct Transcript {
  using Turns = std::vector<at::Tensor>;  ///< One tensor for each time that the run came there.

  c10::IValue outputs;
  std::map<std::string, std::vector<Turns>> decisions;  ///< In the places that `graph::decisions_in` gives them.
};
Transcript transcript_of(const Model& model, const Example& example);

/// Whether one wrong value may be outweighed by many right ones.
enum class Closeness : std::uint8_t { Overall, OfEachValue };

/// As `measure`, but the error is at least a tenth of that of the worst single value. That is its difference over the
/// sum of its own size and its tensor's root mean square.
Distance measure_each_value(const Leaves& actual, const Leaves& expected);

/// Runs the model so that it decides as the transcript did. At each decision, its own values are compared with the
/// transcript's and then replaced by them. The result covers those values and the outputs, which must agree row by row.
Distance measure_following(const Transcript& transcript, const Model& model, const Example& example,
                           Closeness closeness);

/// For outputs that have no transcript. It pairs the rows of outputs that belong together, in any order, and measures
/// each value of the pairs. The `agreement` is the share of rows that have a partner.
Distance measure_matching_rows(const Leaves& actual, const Leaves& expected);

}  // namespace kiln
