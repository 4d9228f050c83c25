#include "model/records.hpp"

#include <kiln/graph/kernels.hpp>

#include "graph/passes.hpp"
#include "model/static_kernels.hpp"

namespace kiln {

void RecordLowering::lower(graph::Graph& graph) {
  lower_static_int8(graph, model_, packed_);
  lower_dynamic_kernels(graph, model_, packing_, packed_);
  graph::simplify(graph);
  for (graph::Node* node : graph::nodes(graph)) {
    const auto name = graph::attribute_read_by(node);
    if (const Weight* weight = name ? model_.find_weight(*name) : nullptr) lower_read(node->output(), *weight);
  }
  graph::simplify(graph);
}

void RecordLowering::lower_read(graph::Value* read, const Weight& weight) {
  graph::Graph& graph = *read->owningGraph();
  const graph::Beside beside(read->node());
  const auto part = [&](const char* suffix) { return graph::insert_attribute(graph, weight.name + suffix); };
  if (weight.quantized && graph::consumers_of(read).empty()) {
    packed_[weight.name + "_shape"] = at::zeros({1}, weight.value.scalar_type()).expand(weight.value.sizes());
    read->replaceAllUsesWith(part("_shape"));
  } else if (weight.quantized) {  // Some other method uses it in a way that has no kernel.
    packed_[weight.name] = weight.effective().to(weight.value.scalar_type());
  } else if (weight.mask.defined()) {
    read->replaceAllUsesWith(graph::insert(graph, "aten::mul", {part("_orig"), part("_mask")}));
  }
}

std::vector<Weight> plain_weights(const Model& model) {
  std::vector<Weight> plain;
  std::map<std::string, at::Tensor> masks;
  for (auto weight : model.weights()) {
    if (weight.quantized) continue;
    const auto mask = std::exchange(weight.mask, {});
    const auto name = std::exchange(weight.name, weight.name + (mask.defined() ? "_orig" : ""));
    plain.push_back(weight);
    if (!mask.defined()) continue;
    auto& shared = masks[weight.tie];
    if (!shared.defined()) shared = at::empty_like(weight.value).copy_(mask);
    plain.push_back({.name = name + "_mask", .value = shared, .is_parameter = false});
  }
  return plain;
}

}  // namespace kiln
