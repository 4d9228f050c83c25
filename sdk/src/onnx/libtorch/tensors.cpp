#include <ATen/ATen.h>

#include <kiln/onnx/constants.hpp>
#include <kiln/onnx/shapes.hpp>
#include <kiln/onnx/tensors.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln::onnx {

Value constant_of(const at::Tensor& tensor, const std::string& weight) {
  if (tensor.layout() != at::kStrided || tensor.is_nested()) throw Unsupported("ONNX has no sparse or nested tensors");
  const auto plain = tensor.detach().cpu().resolve_conj().resolve_neg();
  const auto owner =
      std::make_shared<const at::Tensor>((plain.is_complex() ? at::view_as_real(plain) : plain).contiguous());
  const auto type = from_dtype(static_cast<std::int64_t>(owner->scalar_type()));
  if (owner->dim() == 0 && weight.empty())
    return is_floating(type) ? scalar(type, owner->item<double>()) : scalar(type, owner->item<std::int64_t>());
  return Value({.type = type,
                .shape = shape_from(values_of(owner->sizes().vec())),
                .data = std::make_shared<Data>(bytes_of(*owner), owner, weight),
                .is_complex = tensor.is_complex()});
}

at::Tensor tensor_of(const Value& value) {
  if (!value.exists() || (!value.facts().scalar && !value.facts().data)) return {};
  const auto dtype = static_cast<at::ScalarType>(to_dtype(value.type()));
  if (value.facts().scalar)
    return std::visit([&](auto number) { return at::scalar_tensor(number, dtype); }, *value.facts().scalar);
  Ints sizes;
  for (const auto& dim : value.shape()) sizes.push_back(dim.size.value());
  const auto data = value.facts().data;
  if (data->is_transposed) return tensor_of(stored_transposed(value)).t();
  auto* elements = const_cast<char*>(data->bytes.data());  // NOLINT(cppcoreguidelines-pro-type-const-cast): only read
  const auto tensor =
      data->bytes.empty() ? at::empty(sizes, dtype) : at::from_blob(elements, sizes, [data](void*) {}, dtype);
  return value.facts().is_complex ? at::view_as_complex(tensor) : tensor;
}

}  // namespace kiln::onnx
