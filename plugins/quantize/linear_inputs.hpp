#pragma once

#include <functional>
#include <vector>

#include "samples.hpp"
#include "survey.hpp"

namespace kiln::quantize {

/// Linear layers that always take the same input, as the three projections of an attention do.
using Siblings = std::vector<Usage>;

/// Of these usages, the linear layers that the entry point calls.
std::vector<Siblings> siblings_among(const std::vector<Usage>& usages, const Model& model, const EntryPoint& entry);

/// Is shown the index of a group, and one of its inputs as a float32 matrix with a column for each channel.
using InputWatcher = std::function<void(std::size_t, const at::Tensor&)>;

/// Runs the model on a call, and shows what each group of layers takes.
void watch_inputs(const Model& model, const Example& call, const std::vector<Siblings>& groups,
                  const InputWatcher& see);

/// A weight, or its mask, with a row for each output channel.
at::Tensor as_matrix(const at::Tensor& weight, std::int64_t output_axis);

/// Rounding a weight shifts the mean of its layer's outputs. This has the bias take that back, if no other layer has
/// it.
void correct_bias(std::vector<Weight>& weights, const Usage& rounded, const std::vector<Usage>& usages,
                  const at::Tensor& input_means);

}  // namespace kiln::quantize
