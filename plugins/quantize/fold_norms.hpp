#pragma once

#include <kiln/model/model.hpp>

namespace kiln::quantize {

/// A specialised model with each batch norm folded into the convolution before it, where nothing else needs either.
Model with_norms_folded(Model model, const Example& example);

}  // namespace kiln::quantize
