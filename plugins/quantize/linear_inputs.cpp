#include "linear_inputs.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <kiln/graph/kernels.hpp>

namespace kiln::quantize {
namespace {

std::vector<graph::KernelCall> linear_calls(graph::Graph& graph, const Model& model) {
  std::vector<graph::KernelCall> calls;
  for (graph::Node* node : graph::nodes(graph)) {
    const auto call = graph::match_kernel(node, model);
    if (call && call->kind == graph::KernelCall::Kind::Linear) calls.push_back(*call);
  }
  return calls;
}

}  // namespace

std::vector<Siblings> siblings_among(const std::vector<Usage>& usages, const Model& model, const EntryPoint& entry) {
  const auto method = graph::of(model, entry);
  std::map<std::string, std::set<const graph::Value*>> inputs;
  for (const auto& call : linear_calls(*method, model)) inputs[call.matrices.front().weight].insert(call.input);

  std::vector<Siblings> groups;
  std::map<std::set<const graph::Value*>, std::size_t> places;
  for (const auto& usage : usages) {
    if (!inputs.contains(usage.weight)) continue;
    const auto [place, is_new] = places.try_emplace(inputs[usage.weight], groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(usage);
  }
  return groups;
}

void watch_inputs(const Model& model, const Example& call, const std::vector<Siblings>& groups,
                  const InputWatcher& see) {
  std::map<std::string, std::size_t> by_first;
  for (std::size_t index = 0; index < groups.size(); ++index) by_first[groups[index].front().weight] = index;
  graph::observe(model, call, [&](graph::Graph& graph, const graph::PlaceProbe& place) {
    for (const auto& layer : linear_calls(graph, model)) {
      const auto group = by_first.find(layer.matrices.front().weight);
      if (group == by_first.end()) continue;
      place(layer.node, layer.input, [&see, index = group->second](const at::Tensor& input) {
        if (input.numel() > 0) see(index, input.reshape({-1, input.size(-1)}).to(at::kFloat));
      });
    }
  });
}

at::Tensor as_matrix(const at::Tensor& weight, std::int64_t output_axis) {
  return weight.transpose(0, output_axis).flatten(1);
}

void correct_bias(std::vector<Weight>& weights, const Usage& rounded, const std::vector<Usage>& usages,
                  const at::Tensor& input_means) {
  const auto bias = std::ranges::find(weights, rounded.bias, &Weight::name);
  if (bias == weights.end() || std::ranges::count(weights, bias->tie, &Weight::tie) > 1 ||
      std::ranges::count(usages, rounded.bias, &Usage::bias) > 1)
    return;
  const Weight& weight = *std::ranges::find(weights, rounded.weight, &Weight::name);
  const auto errors = (weight.masked_value() - weight.effective()).transpose(0, rounded.output_axis).to(at::kDouble);
  const auto groups = input_means.size(0) / errors.size(1);
  const auto by_input = errors.reshape({groups, errors.size(0) / groups, errors.size(1), -1}).sum(3);
  const auto shift = (by_input * input_means.view({groups, 1, -1})).sum(2).flatten();
  bias->value = (bias->value + shift).to(bias->value.scalar_type());
}

}  // namespace kiln::quantize
