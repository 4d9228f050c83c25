#pragma once

#include <torch/csrc/jit/api/module.h>

#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// What `jit::load` gives for a file, but with the tensors left where they lie, and every checksum checked.
torch::jit::Module map_module(const Bytes& file);

}  // namespace kiln
