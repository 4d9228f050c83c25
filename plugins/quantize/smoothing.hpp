#pragma once

// All the channels of an activation share 256 levels, so a few large ones leave the rest with next to none. A layer can
// scale those channels down before it rounds them, and the matching columns of its weight up.

#include <map>
#include <string>

#include "linear_inputs.hpp"

namespace kiln::quantize {

struct Smoothing {
  at::Tensor input_scale;  ///< What each channel is multiplied by. Undefined where that would gain little.
  at::Tensor input_means;
};

/// By weight, for those of the linear layers that the samples reach with finite values.
std::map<std::string, Smoothing> find_smoothing(const Model& model, const std::vector<Usage>& usages,
                                                const Samples& samples, const Context& context);

}  // namespace kiln::quantize
