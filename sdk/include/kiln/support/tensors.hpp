#pragma once

// Small questions about tensors that LibTorch has no one call for.

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>

namespace kiln {

/// The name in Python without its `torch.`, such as "float32".
std::string dtype_name(at::ScalarType dtype);
/// The reverse. Throws if there is no such type.
at::ScalarType dtype_named(std::string_view name);

/// A tensor's type and shape, such as "float32[2, 3]".
std::string describe(const at::Tensor& tensor);

/// Equal for tensors that are the same view of the same memory, as tied weights are.
using TensorIdentity = std::tuple<const void*, at::ScalarType, std::vector<std::int64_t>, std::vector<std::int64_t>>;
/// Its address, type, sizes and strides.
TensorIdentity identity_of(const at::Tensor& tensor);

/// The memory of a contiguous tensor.
std::string_view bytes_of(const at::Tensor& tensor);

/// Does `release_pages` for a tensor's storage.
void release_pages(const at::Tensor& tensor);

/// Whether both have the same type, shape and bits, so that NaN equals NaN and 0 differs from -0.
bool same_bits(const at::Tensor& a, const at::Tensor& b);
/// Whether it has no NaN and no infinity.
bool all_finite(const at::Tensor& tensor);

/// The values of `tensor` in the type and memory order of `pattern`, copied only if they differ.
at::Tensor laid_out_like(const at::Tensor& tensor, const at::Tensor& pattern);

}  // namespace kiln
