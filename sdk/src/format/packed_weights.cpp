#include "format/packed_weights.hpp"

#include <format>

namespace kiln {
namespace {

void add_packed(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor())
    tensors.push_back(value.toTensor().is_quantized() ? value.toTensor().int_repr() : value.toTensor());
  if (auto* state = value.isCustomClass() ? value.toObjectRef().type()->findMethod("__getstate__") : nullptr)
    add_packed((*state)({value}), tensors);
  if (!value.isList() && !value.isTuple()) return;
  for (const auto& item : value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef())
    add_packed(item, tensors);
}

}  // namespace

NamedTensors packed_weights(const torch::jit::Module& module) {
  NamedTensors found;
  for (const auto& [name, value] : module.named_attributes()) {
    std::vector<at::Tensor> tensors;
    if (value.isCustomClass()) add_packed(value, tensors);
    std::erase_if(tensors, [](const at::Tensor& tensor) { return tensor.dim() < 2; });  // Biases and settings.
    for (std::size_t i = 0; i < tensors.size(); ++i)
      found.emplace_back(tensors.size() > 1 ? std::format("{}.{}", name, i) : name, tensors[i]);
  }
  return found;
}

}  // namespace kiln
