#pragma once

#include <torch/csrc/jit/api/module.h>

namespace kiln::save {

/// LibTorch writes the whole storage of a view, which may be a batch or a data set. This gives such views their own.
void give_views_own_memory(const torch::jit::Module& module);

}  // namespace kiln::save
