#pragma once

#include <ATen/core/ivalue.h>

#include "encodings/quantization.hpp"

namespace kiln::quantize {

/// A quantized linear layer as a TorchScript file holds it, before LibTorch packs it for a kernel.
struct PlainLinear {
  at::Tensor weight;
  at::Tensor bias;
  Scheme scheme;

  c10::IValue packed() const;
  /// Saving a packed layer unpacks it again. This stand-in spares a module that is only saved both steps.
  c10::IValue packed_on_first_use() const;
};

}  // namespace kiln::quantize
