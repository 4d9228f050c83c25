#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <ATen/core/Tensor.h>

namespace kiln {

/// How a matrix is quantized. The numbers are those of PyTorch's default observers for `quantize_dynamic`.
struct QuantizationScheme {
  enum class Kind : std::uint8_t { Int8, Int8PerChannel, UInt8Rows, Float16, Static, StaticPerTensor };

  Kind kind = Kind::Int8;
  std::int64_t channel_axis = 0;
  std::string engine;  ///< LibTorch's name for the kernels that verify it.

  /// For kernels whose activations have fixed ranges. The weight may then be a convolution's too.
  bool is_static() const { return kind == Kind::Static || kind == Kind::StaticPerTensor; }
};

/// A matrix as plain numbers that stand for `(values - zero_points) * scales`.
struct Quantized {
  Quantized(const at::Tensor& matrix, QuantizationScheme how);

  at::Tensor dequantized() const;

  QuantizationScheme scheme;
  at::Tensor values;
  at::Tensor scales;  ///< Shaped to broadcast, as are the zero points.
  at::Tensor zero_points;
};

/// A parameter or buffer. Masks and quantized values are records here, and become operators only in a run or a file.
struct Weight {
  std::string name;
  std::string tie;  ///< The first name of the tensor; equal for weights that are tied.
  at::Tensor value;
  bool is_parameter = true;
  bool is_persistent = true;  ///< Whether `state_dict` has it.
  bool requires_grad = false;
  at::Tensor mask;  ///< Boolean, false where pruned. Undefined if it is not pruned.
  std::optional<Quantized> quantized;
  /// What `set_mask` computed, for as long as `value` and `mask` are the same tensors.
  struct Product {
    at::Tensor value, mask, masked;
  };
  std::shared_ptr<const Product> product;

  bool is_first_of_tie() const { return name == tie; }

  /// What the model computes with: the value, masked, and as quantization left it.
  at::Tensor effective() const;
  at::Tensor masked_value() const;

  // These keep the quantized form in step.
  void set_value(at::Tensor new_value);
  void set_mask(at::Tensor new_mask);
  /// Makes the mask permanent, and drops it.
  void fold_mask();

  /// The bytes that it takes in a TorchScript file, mask and scales included.
  std::uint64_t stored_bytes() const;
};

}  // namespace kiln
