#include "fold_norms.hpp"

#include <algorithm>
#include <map>

#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <kiln/kiln.hpp>

#include "static_int8.hpp"

namespace kiln::quantize {
namespace {

bool is_inference_norm(const graph::Node* node) {
  if (!node || graph::aten_name(node).find("batch_norm") == std::string_view::npos) return false;
  const auto is_unused = [](const graph::Value* output) { return !output->hasUses(); };
  return (!graph::argument(node, "training") || graph::constant_argument(node, "training") == c10::IValue(false)) &&
         graph::constant_argument(node, "eps") && std::ranges::all_of(node->outputs().slice(1), is_unused);
}

/// How often a graph reads each weight, by its tie.
std::map<std::string, int> count_reads(graph::Graph& graph, const Model& model) {
  std::map<std::string, int> reads;
  for (const graph::Node* node : graph::nodes(graph)) {
    const auto name = graph::attribute_read_by(node);
    if (const Weight* weight = model.find_weight(name.value_or("")))
      reads[weight->tie] += static_cast<int>(node->output()->uses().size());
  }
  return reads;
}

/// A norm's weight or statistic, `absent` if it has none, and nothing if it is computed.
std::optional<at::Tensor> norm_part(const graph::Node* norm, const char* name, std::optional<double> absent,
                                    const Model& model) {
  graph::Value* value = graph::before_casts(graph::argument(norm, name));
  const auto attribute = graph::attribute_name(value);
  if (const Weight* weight = model.find_weight(attribute.value_or(""))) return weight->effective().to(at::kDouble);
  const bool is_none = value->mustBeNone() || (attribute && graph::attribute_of(model, *attribute).isNone());
  return is_none && absent ? std::optional(at::full({1}, *absent, at::kDouble)) : std::nullopt;
}

/// What a norm does to each channel, and the nodes that do it.
struct Affine {
  at::Tensor factors;
  at::Tensor shifts;
  std::string layer;
  int steps = 1;
};

std::optional<Affine> as_affine(const graph::Node* norm, const Model& model) {
  const auto gain = norm_part(norm, "weight", 1, model);
  const auto shift = norm_part(norm, "bias", 0, model);
  const auto mean = norm_part(norm, "running_mean", std::nullopt, model);
  const auto variance = norm_part(norm, "running_var", std::nullopt, model);
  if (!gain || !shift || !mean || !variance) return std::nullopt;
  const auto factors = *gain / (*variance + graph::constant_argument(norm, "eps")->toDouble()).sqrt();
  return Affine{factors, *shift - *mean * factors, graph::layer_of(norm)};
}

/// The sum with which a detector's frozen norm ends, if the node is the product with which one starts.
graph::Node* end_of_frozen_norm(const graph::Node* product, const Model& model) {
  if (!product || graph::aten_name(product) != "mul" ||
      !matches_glob("*FrozenBatchNorm*", model.layer(graph::layer_of(product)).type))
    return nullptr;
  graph::Node* sum = sole_user(product->output());
  return sum && graph::aten_name(sum) == "add" && sum->input(0) == product->output() ? sum : nullptr;
}

/// By their layers. Each library computes their terms in its own way, so a run shows them.
std::map<std::string, Affine> frozen_norms(const Model& model, const Example& example) {
  std::map<std::string, Affine> found;
  const auto is_frozen = [](const Layer& layer) { return matches_glob("*FrozenBatchNorm*", layer.type); };
  if (std::ranges::none_of(model.layers(), is_frozen)) return found;
  graph::observe(model, example, [&](graph::Graph& graph, const graph::PlaceProbe& place) {
    for (graph::Node* product : graph::nodes(graph)) {
      graph::Node* sum = end_of_frozen_norm(product, model);
      if (!sum) continue;
      auto& norm = found[graph::layer_of(sum)] = {.layer = graph::layer_of(sum), .steps = 2};
      place(product, product->input(1),
            [&norm](const at::Tensor& seen) { norm.factors = seen.flatten().to(at::kDouble); });
      place(sum, sum->input(1), [&norm](const at::Tensor& seen) { norm.shifts = seen.flatten().to(at::kDouble); });
    }
  });
  std::erase_if(found, [](const auto& norm) { return !norm.second.shifts.defined(); });
  return found;
}

struct Fold {
  std::string bias;
  std::string norm;
  int steps = 1;
};

/// Gives the convolution the weights that do the norm's work too.
Fold fold_weights(const StaticCall& call, const Affine& norm, Model& model) {
  const auto& factors = norm.factors;
  const auto& weight = model.weight(call.weight).value;
  const auto old_bias = call.bias.empty() ? at::zeros_like(factors) : model.weight(call.bias).effective();
  const auto bias = (old_bias * factors + norm.shifts).to(at::kFloat);
  model.set(call.weight, (weight.transpose(0, -1) * factors).transpose(0, -1));

  auto name = call.bias.empty() ? child_name(parent_name(call.weight), "bias") : call.bias;
  if (call.bias.empty() && (leaf_name(call.weight) != "weight" || model.find_weight(name)))
    name = call.weight + "_bias";
  auto weights = model.weights();
  std::erase_if(weights, [&](const Weight& each) { return each.name == name; });
  weights.insert(std::ranges::find(weights, call.weight, &Weight::name) + 1, {.name = name, .value = bias});
  model.replace_weights(std::move(weights));
  return {name, norm.layer, norm.steps};
}

}  // namespace

Model with_norms_folded(Model model, const Example& example) {
  const auto frozen = frozen_norms(model, example);
  const auto before = graph::of(model, {});
  auto reads = count_reads(*before, model);
  const auto is_private = [&](const std::string& name) { return name.empty() || reads[model.weight(name).tie] == 1; };
  std::map<std::string, Fold> folds;  // By the convolution's weight.
  for (graph::Node* node : graph::nodes(*before)) {
    const auto call = match_static_call(node, model);
    if (!call || call->stride.empty() || model.weight(call->weight).encoded || !is_private(call->weight) ||
        !is_private(call->bias))
      continue;
    const graph::Node* norm = sole_user(node->output());
    auto affine = is_inference_norm(norm) ? as_affine(norm, model) : std::nullopt;
    if (end_of_frozen_norm(norm, model) && frozen.contains(graph::layer_of(norm)))
      affine = frozen.at(graph::layer_of(norm));
    if (affine) folds[call->weight] = fold_weights(*call, *affine, model);
  }

  model.rewrite([folds](graph::Graph& graph) {
    for (graph::Node* node : graph::nodes(graph)) {
      graph::Value* weight = graph::argument(node, "stride") ? graph::argument(node, "weight") : nullptr;
      const auto fold = folds.find(weight ? graph::attribute_name(graph::before_casts(weight)).value_or("") : "");
      if (fold == folds.end()) continue;
      const graph::Beside beside(node);
      graph::set_argument(node, "bias", graph::insert_attribute(graph, fold->second.bias));
      graph::Value* normalised = node->output();
      for (int step = 0; step < fold->second.steps; ++step) normalised = sole_user(normalised)->output(0);
      normalised->replaceAllUsesWith(node->output());
    }
    torch::jit::EliminateDeadCode(graph.shared_from_this());
  });

  reads = count_reads(*graph::of(model, {}), model);
  auto weights = model.weights();
  std::erase_if(weights, [&](const Weight& each) {
    return reads[each.tie] == 0 &&
           std::ranges::count(std::views::values(folds), parent_name(each.name), &Fold::norm) > 0;
  });
  model.replace_weights(std::move(weights));
  return model;
}

}  // namespace kiln::quantize
