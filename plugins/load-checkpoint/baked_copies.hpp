#pragma once

#include <kiln/stage/context.hpp>

namespace kiln::load_checkpoint {

/// Throws if the model file's graph holds a weight as a constant, so that the checkpoint's value would have no effect.
/// A capture does that to `weight.data`, and to what a layer has cached from its weights in an earlier run.
/// A constant that may have been computed from a weight is refused too, unless `expect` will prove the outputs.
void refuse_baked_copies(const Model& original, const Model& loaded, const Context& context, bool will_be_proven);

}  // namespace kiln::load_checkpoint
