#pragma once

#include <torch/csrc/jit/api/module.h>

#include <kiln/files/datum.hpp>

namespace kiln {

/// The tensors inside the packed attributes of a loaded module, which are no parameters or buffers.
NamedTensors packed_weights(const torch::jit::Module& module);

}  // namespace kiln
