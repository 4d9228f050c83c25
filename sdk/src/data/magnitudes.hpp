#pragma once

#include <optional>

#include <ATen/core/Tensor.h>

namespace kiln {

/// Where one tensor mixes two quantities, as masks among logits or boxes beside scores: the places of the smaller one.
std::optional<at::Tensor> dwarfed_places(const at::Tensor& values);

}  // namespace kiln
