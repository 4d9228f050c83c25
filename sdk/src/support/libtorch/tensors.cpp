#include <format>

#include <ATen/ATen.h>

#include <kiln/support/error.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/tensors.hpp>
#include <kiln/support/text.hpp>

#include "support/libtorch/dtypes.hpp"

namespace kiln {

std::string dtype_name(at::ScalarType dtype) {
  const auto name = spell_dtype(&DtypeSpelling::torch, dtype);
  return name.empty() ? c10::toString(dtype) : std::string(name);
}

at::ScalarType dtype_named(std::string_view name) {
  if (const auto dtype = find_dtype(&DtypeSpelling::torch, name)) return *dtype;
  throw Error(std::format("there is no dtype `{}`", name));
}

std::string describe(const at::Tensor& tensor) {
  return dtype_name(tensor.scalar_type()) + format_shape(tensor.sizes());
}

TensorIdentity identity_of(const at::Tensor& tensor) {
  // Tensors without memory of their own would otherwise all look tied.
  const bool has_memory = tensor.has_storage() && tensor.numel() > 0 && !tensor.is_meta();
  if (!has_memory) return {tensor.unsafeGetTensorImpl(), {}, {}, {}};
  return {tensor.const_data_ptr(), tensor.scalar_type(), tensor.sizes().vec(), tensor.strides().vec()};
}

std::string_view bytes_of(const at::Tensor& tensor) {
  TORCH_INTERNAL_ASSERT(tensor.is_contiguous());
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

void release_pages(const at::Tensor& tensor) {
  if (tensor.defined() && tensor.has_storage() && tensor.is_cpu())
    release_pages({static_cast<const char*>(tensor.storage().data()), tensor.storage().nbytes()});
}

bool same_bits(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.sizes() == b.sizes() &&
         bytes_of(a.contiguous()) == bytes_of(b.contiguous());
}

bool all_finite(const at::Tensor& tensor) {
  if (!tensor.is_floating_point() && !tensor.is_complex()) return true;
  const auto values = at::isFloat8Type(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
  // A sum is finite only if every term is, and needs no temporary. It can overflow, though.
  return std::isfinite(std::abs(values.sum().item().toComplexDouble())) || values.isfinite().all().item<bool>();
}

at::Tensor laid_out_like(const at::Tensor& tensor, const at::Tensor& pattern) {
  if (!pattern.is_non_overlapping_and_dense()) return tensor.to(pattern.scalar_type()).contiguous();
  if (tensor.scalar_type() == pattern.scalar_type() && tensor.strides() == pattern.strides()) return tensor;
  return at::empty_strided(pattern.sizes(), pattern.strides(), pattern.scalar_type()).copy_(tensor);
}

}  // namespace kiln
