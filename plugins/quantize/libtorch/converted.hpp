#pragma once

#include <kiln/model/model.hpp>

namespace kiln::quantize {

enum class Activations : std::uint8_t { Rounded, Exact };

/// Turns the quantized tensors and operators of a model that PyTorch has converted into floats and plain operators.
/// With rounded activations that is kiln's own static int8. Returns whether there were any. The model must be
/// specialised.
bool unconvert(Model& model, Activations activations);

}  // namespace kiln::quantize
