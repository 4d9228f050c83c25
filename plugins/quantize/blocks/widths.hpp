#pragma once

#include "quantizer.hpp"

namespace kiln::quantize {

/// The 4-bit model with 8 bits where they gain most for their bytes: as many weights as `max_bits` has room for, or as
/// few as `max_error` needs. `weights` has one usage for each tensor.
Model widened_within(const WidthBudget& budget, const Model& in_float, const Model& narrow,
                     const std::vector<Usage>& weights, const Samples& samples, const Context& context);

}  // namespace kiln::quantize
