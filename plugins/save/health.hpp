#pragma once

#include <kiln/kiln.hpp>

namespace kiln::save {

/// Throws if a model's outputs are not finite, or ignore the inputs, where those of the model file's own weights do
/// not. If they share the flaw, it is the architecture's or the examples', and gets a warning.
void require_healthy(const Context& context, const Model& model);

}  // namespace kiln::save
