#pragma once

#include <kiln/kiln.hpp>

namespace kiln::save {

/// Throws if a model's outputs are not finite, or ignore the inputs, where those of the model file's own weights do
/// not. If they share the flaw, it is the architecture's or the examples', and gets a warning.
void require_healthy(const Context& context, const Model& model);

/// Throws if the reference gives nothing but NaN, with which any file would agree.
void require_some_number(const Context& context);

/// Throws if any one output ignores the inputs, as that of a zeroed head does, unless the captured model's does too.
void require_each_output_alive(const Context& context, const Model& model);

}  // namespace kiln::save
