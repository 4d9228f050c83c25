#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>

namespace kiln {

/// The name in Python without its `torch.`, such as "float32".
std::string dtype_name(at::ScalarType dtype);
at::ScalarType dtype_named(std::string_view name);

/// "float32[2, 3]"
std::string describe(const at::Tensor& tensor);

/// Equal for tensors that are the same view of the same memory, as tied weights are.
using TensorIdentity = std::tuple<const void*, at::ScalarType, std::vector<std::int64_t>, std::vector<std::int64_t>>;
TensorIdentity identity_of(const at::Tensor& tensor);

/// The memory of a contiguous tensor.
std::string_view bytes_of(const at::Tensor& tensor);

/// Does `release_pages` for a tensor's storage.
void release_pages(const at::Tensor& tensor);

bool same_bits(const at::Tensor& a, const at::Tensor& b);
bool all_finite(const at::Tensor& tensor);

/// The values of `tensor` in the type and memory order of `pattern`, copied only if they differ.
at::Tensor laid_out_like(const at::Tensor& tensor, const at::Tensor& pattern);

}  // namespace kiln
