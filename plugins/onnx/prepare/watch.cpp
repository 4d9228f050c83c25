#include "prepare/watch.hpp"

namespace kiln::onnx {
namespace {

c10::Symbol ordinal() { return c10::Symbol::attr("ordinal"); }

}  // namespace

void number_operators(Model& model) {
  model.rewrite([](graph::Graph& graph) {
    std::int64_t count = 0;
    for (graph::Node* node : graph::nodes(graph)) {
      if (!node->kind().is_prim()) node->i_(ordinal(), count++);
    }
  });
}

std::optional<Place> place_of(const graph::Value* result) {
  if (!result->node()->hasAttribute(ordinal()) || !result->type()->cast<c10::TensorType>()) return std::nullopt;
  return Place(result->node()->i(ordinal()), result->offset());
}

void watch_results(const Model& model, const Example& example,
                   const std::function<void(Place, const at::Tensor&)>& see) {
  graph::observe(model, example, [&](graph::Graph& graph, const graph::PlaceProbe& probe) {
    for (graph::Node* node : graph::nodes(graph)) {
      for (graph::Value* result : node->outputs()) {
        const auto place = place_of(result);
        if (!place || !result->hasUses()) continue;
        probe(node->next(), result, [&see, place](const at::Tensor& tensor) {
          if (tensor.defined()) see(*place, tensor);
        });
      }
    }
  });
}

}  // namespace kiln::onnx
