#pragma once

#include <vector>

#include "samples.hpp"
#include "survey.hpp"

namespace kiln::quantize {

/// Estimates the squared distance by which each weight's encoding in `rounded` moves the outputs. A few gradients of
/// the float `model` tell that for all the weights at once. For a decoder it is twice the KL divergence.
std::vector<double> harm_of_rounding(const Model& model, const Model& rounded, const std::vector<Usage>& weights,
                                     const Samples& samples, const Context& context);

}  // namespace kiln::quantize
