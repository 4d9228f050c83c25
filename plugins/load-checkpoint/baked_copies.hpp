#pragma once

#include <kiln/model.hpp>

namespace kiln::load_checkpoint {

/// Throws if the model file's graph holds a weight as a constant, so that the checkpoint's value would have no effect.
/// Tracing does that to `weight.data`, and to a tensor that was derived from a weight beforehand.
void refuse_baked_copies(const Model& original, const Model& loaded, const EntryPoint& entry);

}  // namespace kiln::load_checkpoint
