#include <algorithm>
#include <unordered_set>

#include "graph/passes.hpp"

namespace kiln::graph {
namespace {

std::optional<at::Tensor> scalar_constant(const Value* value) {
  const auto constant = torch::jit::toIValue(value);
  if (!constant || !constant->isTensor() || constant->toTensor().dim() > 0) return std::nullopt;
  return constant->toTensor();
}

/// The operators for which Python's bindings turn a number into a tensor.
bool takes_number_as_tensor(const Node* node) {
  static const std::set<std::string_view> names{"add",      "sub",    "mul",         "div",         "subtract",
                                                "multiply", "divide", "true_divide", "floor_divide"};
  return names.contains(aten_name(node)) && node->input(0)->type()->cast<c10::TensorType>();
}

}  // namespace

void restore_numbers(Graph& graph) {
  // Arithmetic on sizes was Python's own, so float64 is right for it.
  std::unordered_set<const Value*> sizes;
  const auto is_python_value = [&](const Value* value) {
    return sizes.contains(value) || !value->type()->cast<c10::TensorType>() || scalar_constant(value);
  };
  for (Node* node : nodes(graph)) {
    const auto is_size = [&](const Value* value) { return sizes.contains(value); };
    if (node->kind() == c10::prim::NumToTensor ||
        (std::ranges::any_of(node->inputs(), is_size) && std::ranges::all_of(node->inputs(), is_python_value))) {
      sizes.insert(node->outputs().begin(), node->outputs().end());
    } else if (takes_number_as_tensor(node)) {
      const auto number = scalar_constant(node->input(1));
      if (!number || number->scalar_type() != at::kDouble || !was_traced(node)) continue;
      const Beside beside(node);
      node->replaceInput(1, graph.insertConstant(number->item<double>()));
    }
  }
}

}  // namespace kiln::graph
