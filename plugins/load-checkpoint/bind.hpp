#pragma once

#include <kiln/checkpoint/binding.hpp>
#include <kiln/kiln.hpp>

namespace kiln::load_checkpoint {

using binding::Reading;

/// Throws, with every problem, unless the reading may be loaded. Otherwise says what it leaves out.
void judge(const Model& model, const Reading& reading, bool is_strict, const Context& context);

/// Gives the model the weights of a reading.
void bind_weights(Model& model, const Reading& reading);

/// Marks the buffers that a reading lacks as not persistent, and returns their names.
Names mark_absent_buffers(Model& model, const Reading& reading);

/// Throws if a weight has no data, or is not finite. `original` is the model file, which may hold infinities on
/// purpose.
void require_usable(const Model& model, const Model& original);

}  // namespace kiln::load_checkpoint
