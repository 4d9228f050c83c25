#include "ranges.hpp"

#include <cmath>

#include <kiln/graph.hpp>

namespace kiln::amp {
namespace {

bool has_floats(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_floating_point() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         tensor.numel() > 0;
}

double largest_magnitude(const at::Tensor& tensor) {
  const auto [low, high] = at::aminmax(tensor);
  return at::maximum(high, -low).item<double>();
}

void note(const at::Tensor& tensor, const Names& layers, double limit, Ranges& ranges) {
  const double largest = has_floats(tensor) ? largest_magnitude(tensor) : 0;
  if (!std::isfinite(largest)) ranges.not_finite.insert(layers.begin(), layers.end());
  if ((std::isfinite(largest) ? largest : largest_finite(tensor)) > limit)
    ranges.beyond_limit.insert(layers.begin(), layers.end());
}

/// Uninitialised memory may hold anything.
bool is_uninitialised(const graph::Node* node) {
  return graph::aten_name(node).find("empty") != std::string_view::npos;
}

}  // namespace

double largest_finite(const at::Tensor& tensor) {
  return has_floats(tensor) ? largest_magnitude(tensor.nan_to_num(0, 0, 0)) : 0;
}

Ranges observe_ranges(const Model& model, const Examples& examples, double limit) {
  Ranges ranges;
  const auto place_probes = [&](graph::Graph& graph, const graph::PlaceProbe& place) {
    const auto watch = [&](graph::Value* value, graph::Node* before) {
      if (!value->type()->cast<c10::TensorType>() || !value->hasUses()) return;
      // The layers that take a value must be able to hold it, as must the one that computes it.
      Names layers;
      if (!value->node()->kind().is_prim()) layers.push_back(graph::layer_of(value->node()));
      for (const auto& use : value->uses()) {
        if (use.user->kind() != c10::prim::Return) layers.push_back(graph::layer_of(use.user));
      }
      place(before, value, [&ranges, layers, limit](const at::Tensor& tensor) { note(tensor, layers, limit, ranges); });
    };
    const auto all = graph::nodes(graph);
    for (graph::Value* input : graph.inputs()) watch(input, all.front());
    for (graph::Node* node : all) {
      if (is_uninitialised(node) || node->kind() == c10::prim::Uninitialized || node->kind() == c10::prim::If) continue;
      for (graph::Value* output : node->outputs()) watch(output, node->next());
    }
  };
  for (const auto& example : examples.all()) graph::observe(model, example, place_probes);
  return ranges;
}

}  // namespace kiln::amp
