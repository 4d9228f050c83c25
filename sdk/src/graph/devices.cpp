#include <algorithm>

#include "graph/passes.hpp"

namespace kiln::graph {
namespace {

/// A tensor that lives where the caller computes: an input or, failing that, a weight that the graph reads.
Value* insert_anchor(Graph& graph, const std::vector<Node*>& all) {
  const auto is_tensor = [](const Value* value) { return value->type()->cast<c10::TensorType>() != nullptr; };
  for (Value* input : graph.inputs()) {
    if (is_tensor(input)) return input;
  }
  for (const Node* node : all) {
    if (node->kind() != c10::prim::GetAttr || !is_tensor(node->output())) continue;
    if (const auto name = attribute_name(node->output())) return insert_attribute(graph, *name);
  }
  return nullptr;
}

std::optional<c10::Device> baked_device(const Node* node) {
  const auto device = node->kind().is_prim() ? std::nullopt : constant_argument(node, "device");
  return device && device->isDevice() ? std::optional(device->toDevice()) : std::nullopt;
}

/// `Module.to` does not move constants. One with no dimensions works on any device as it is.
bool is_tensor_constant(const Node* node) {
  const auto value = node->kind() == c10::prim::Constant ? torch::jit::toIValue(node->output()) : std::nullopt;
  return value && value->isTensor() && value->toTensor().dim() > 0;
}

void move_after(Node* node, Value* tensor, Value* device) {
  const Beside beside(node, Beside::Side::After);
  Value* moved = insert(*node->owningGraph(), "aten::to", {tensor, device});
  tensor->replaceAllUsesAfterNodeWith(moved->node(), moved);
}

}  // namespace

bool free_devices(Graph& graph, std::optional<c10::Device> spared) {
  const auto all = nodes(graph);
  const auto is_baked = [&](const Node* node) {
    const auto device = baked_device(node);
    return (device && device != spared) || (is_tensor_constant(node) && spared != c10::Device(c10::kCPU));
  };
  if (std::ranges::none_of(all, is_baked)) return false;

  const torch::jit::WithInsertPoint at_start(all.front());
  Value* anchor = insert_anchor(graph, all);
  Value* device = anchor ? insert(graph, "prim::device", {anchor}) : graph.insertConstant(c10::Device(c10::kCPU));
  for (Node* node : all) {
    if (is_baked(node) && is_tensor_constant(node)) {
      move_after(node, node->output(), device);
    } else if (is_baked(node)) {
      set_argument(node, "device", device);
    } else if (aten_name(node) == "_pack_padded_sequence") {  // Its lengths belong on the CPU, wherever the data is.
      const Beside beside(node);
      set_argument(node, "lengths", insert(graph, "aten::cpu", {argument(node, "lengths")}));
    } else if (aten_name(node) == "_pad_packed_sequence") {
      move_after(node, node->output(1), device);
    }
  }
  return true;
}

}  // namespace kiln::graph
