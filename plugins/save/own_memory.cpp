#include "own_memory.hpp"

#include <map>
#include <set>

#include <torch/csrc/jit/api/function_impl.h>

#include <kiln/graph.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln::save {
namespace {

namespace jit = torch::jit;

using Replace = std::function<at::Tensor(const at::Tensor&)>;

bool has_plain_storage(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().has_storage() && !value.toTensor().is_quantized() &&
         !value.toTensor().is_nested();
}

void replace_constants(graph::Graph& body, const Replace& replace) {
  for (graph::Node* node : graph::nodes(body)) {
    if (node->kind() != c10::prim::Constant || !node->hasAttribute(c10::attr::value)) continue;
    if (node->kindOf(c10::attr::value) == jit::AttributeKind::t && has_plain_storage(node->t(c10::attr::value)))
      node->t_(c10::attr::value, replace(node->t(c10::attr::value)));
  }
}

void replace_tensors(const jit::Module& module, const Replace& replace) {
  std::set<c10::ClassTypePtr> classes;
  for (const auto& layer : module.modules()) {
    classes.insert(layer.type());
    const auto object = layer._ivalue();
    for (std::size_t slot = 0; slot < object->slots().size(); ++slot) {
      if (has_plain_storage(object->getSlot(slot))) object->setSlot(slot, replace(object->getSlot(slot).toTensor()));
    }
  }
  for (const auto& type : classes) {
    for (jit::Function* method : type->methods()) replace_constants(*jit::toGraphFunction(*method).graph(), replace);
  }
}

}  // namespace

void give_views_own_memory(const jit::Module& module) {
  // A view of another of the model's tensors shows nothing more, and may be written through.
  std::set<const void*> wholly_used;
  replace_tensors(module, [&](const at::Tensor& tensor) {
    if (tensor.nbytes() >= tensor.storage().nbytes()) wholly_used.insert(tensor.storage().data());
    return tensor;
  });
  std::map<TensorIdentity, at::Tensor> copies;
  std::vector<at::Tensor> views;  // While they live, no copy can get the address of one.
  replace_tensors(module, [&](const at::Tensor& tensor) {
    if (wholly_used.contains(tensor.storage().data())) return tensor;
    auto& copy = copies[identity_of(views.emplace_back(tensor))];
    if (!copy.defined()) copy = tensor.detach().clone().set_requires_grad(tensor.requires_grad());
    return copy;
  });
}

}  // namespace kiln::save
