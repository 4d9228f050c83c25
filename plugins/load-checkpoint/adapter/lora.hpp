#pragma once

// The arithmetic of LoRA and DoRA for one layer.

#include <cstdint>
#include <string>

#include <ATen/core/Tensor.h>

namespace kiln::load_checkpoint {

/// What an adapter holds for one layer. A tensor that it lacks is undefined.
struct Lora {
  std::string trained_name;  ///< The layer's name in the model that the adapter was trained on.
  bool is_embedding = false;
  at::Tensor down;       ///< A, of [rank, inputs], and then a kernel's sizes.
  at::Tensor up;         ///< B, of [outputs, rank], and then ones.
  at::Tensor bias;       ///< That of B.
  at::Tensor magnitude;  ///< DoRA's norm for each output.
};

/// Where a weight has its outputs: `Linear` and convolutions first, `Conv1D` and embeddings last.
enum class Outputs : std::uint8_t { First, Last };

/// Whether the matrices are of this rank, and their product has the weight's shape.
bool fits(const Lora& lora, double rank, const at::Tensor& weight, Outputs outputs);

/// The weight with which the layer computes what it does with the adapter. It is rounded once, to the weight's type.
at::Tensor merged(const Lora& lora, double scale, const at::Tensor& weight, Outputs outputs);

}  // namespace kiln::load_checkpoint
