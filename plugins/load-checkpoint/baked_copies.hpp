#pragma once

#include <kiln/context.hpp>

namespace kiln::load_checkpoint {

/// Throws if the model file's graph holds a weight as a constant, so that the checkpoint's value would have no effect.
/// A capture does that to `weight.data`, and to what a layer has cached from its weights in an earlier run.
void refuse_baked_copies(const Model& original, const Model& loaded, const Context& context);

}  // namespace kiln::load_checkpoint
