#pragma once

// Between LibTorch's tensors and the constants of an ONNX graph, for code that computes new weights.

#include <string>

#include <ATen/core/Tensor.h>

#include <kiln/onnx/value.hpp>

namespace kiln::onnx {

/// A constant with the tensor's elements, which it shares if they are contiguous. `weight` is its name, if it is one.
Value constant_of(const at::Tensor& tensor, const std::string& weight = {});

/// The elements of a constant or a weight, which must not be written to. It is undefined for any other value.
at::Tensor tensor_of(const Value& value);

}  // namespace kiln::onnx
