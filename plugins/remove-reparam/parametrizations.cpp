#include "parametrizations.hpp"

#include <algorithm>
#include <format>
#include <map>

#include <torch/csrc/jit/runtime/interpreter.h>

#include <kiln/graph.hpp>
#include <kiln/support/error.hpp>

namespace kiln {
namespace {

using graph::Node;
using graph::Value;

/// The layer whose call gives the weight.
std::string layer_computing(const std::string& name) {
  return child_name(parent_name(name), "parametrizations." + leaf_name(name));
}

Error cannot_fold(const std::string& name, const std::string& why) {
  return Error(std::format("`{}` cannot be made a plain weight: {}", name, why),
               "leave it out with `layers_to_prune`, or remove the parametrization before capturing the model");
}

/// Whether a node, or a branch or loop around it, is a layer's own work. Constants and weights are shared.
bool is_work_of(const Node* node, const std::string& layer) {
  if (node->kind() == c10::prim::Constant || node->kind() == c10::prim::GetAttr) return false;
  for (; node; node = node->owningBlock()->owningNode()) {
    if (is_within(graph::layer_of(node), layer)) return true;
  }
  return false;
}

/// What each call of the layer returns.
std::vector<Value*> results_of(graph::Graph& graph, const std::string& layer) {
  std::vector<Value*> results;
  for (Node* node : graph::nodes(graph)) {
    if (!is_work_of(node, layer)) continue;
    const auto is_outside = [&](const torch::jit::Use& use) { return !is_work_of(use.user, layer); };
    std::ranges::copy_if(node->outputs(), std::back_inserter(results), [&](const Value* output) {
      return output->type()->cast<c10::TensorType>() && std::ranges::any_of(output->uses(), is_outside);
    });
  }
  return results;
}

/// Runs the layer's nodes up to one of its results, with the model's weights as constants.
at::Tensor evaluate(const Model& model, const std::string& name, Value* result) {
  const auto alone = std::make_shared<graph::Graph>();
  std::map<const Value*, Value*> copies;
  const auto copy_of = [&](Value* value) {
    if (copies.contains(value)) return copies.at(value);
    const auto attribute = graph::attribute_name(value);
    const Weight* weight = attribute ? model.find_weight(*attribute) : nullptr;
    if (weight) return alone->insertConstant(weight->effective().clone());
    if (attribute && value->type()->is_module())
      throw cannot_fold(name, "its parametrization reads layers in a branch");
    const auto constant =
        attribute ? std::optional(graph::attribute_of(model, *attribute)) : torch::jit::toIValue(value);
    if (!constant) throw cannot_fold(name, "its parametrization depends on more than weights");
    return alone->insertConstant(*constant);
  };
  // Nodes that only write into a tensor count too, so this cannot go by what the result is computed from.
  for (Node* node : result->node()->owningBlock()->nodes()) {
    const bool is_own = is_work_of(node, layer_computing(name));
    if (!is_own && std::ranges::count(node->inputs(), result) > 0) break;
    if (!is_own) continue;
    Node* copy = alone->insertNode(alone->createClone(node, copy_of));
    for (std::size_t i = 0; i < node->outputs().size(); ++i) copies[node->output(i)] = copy->output(i);
  }
  alone->registerOutput(copies.at(result));
  const at::NoGradGuard no_grad;
  torch::jit::Stack stack;
  torch::jit::InterpreterState(torch::jit::Code(alone, name)).run(stack);
  return stack.front().toTensor().detach().contiguous();
}

at::Tensor value_of(const Model& model, const std::string& name,
                    const std::vector<std::shared_ptr<graph::Graph>>& methods) {
  for (const auto& method : methods) {
    const auto results = results_of(*method, layer_computing(name));
    if (!results.empty()) return evaluate(model, name, results.front());
  }
  throw cannot_fold(name, "the model file does not show how it is computed");
}

void read_plain_weight(graph::Graph& graph, const std::string& name) {
  const auto layer = layer_computing(name);
  for (Value* result : results_of(graph, layer)) {
    const graph::Beside beside(result->node());
    result->replaceAllUsesWith(graph::insert_attribute(graph, name));
  }
  const auto all = graph::nodes(graph);
  for (Node* node : all | std::views::reverse) {
    const auto attribute = graph::attribute_read_by(node).value_or("");
    if (!node->hasUses() && (is_within(attribute, layer) || is_work_of(node, layer))) node->destroy();
  }
  for (const Node* node : graph::nodes(graph)) {
    if (const auto attribute = graph::attribute_read_by(node); attribute && is_within(*attribute, layer))
      throw cannot_fold(name, "the model also uses the parts that it is computed from");
  }
}

}  // namespace

Names parametrized_weights(const Model& model) {
  Names names;
  for (const auto& weight : model.weights()) {
    const auto owner = parent_name(weight.name);
    const auto part = leaf_name(weight.name);
    if (leaf_name(parent_name(owner)) == "parametrizations" && (part == "original" || part == "original0"))
      names.push_back(child_name(parent_name(parent_name(owner)), leaf_name(owner)));
  }
  return names;
}

void fold_parametrizations(Model& model, const EntryPoint& entry, const Names& names) {
  if (names.empty()) return;
  const auto methods = graph::methods_of(model, entry);
  auto weights = model.weights();
  for (const auto& name : names) {
    const auto is_part = [layer = layer_computing(name)](const Weight& each) { return is_within(each.name, layer); };
    Weight& first = *std::ranges::find_if(weights, is_part);
    first = {.name = name,
             .value = value_of(model, name, methods),
             .is_parameter = first.is_parameter,
             .is_persistent = first.is_persistent,
             .requires_grad = first.requires_grad};
    std::erase_if(weights, is_part);
  }
  model.replace_weights(std::move(weights));
  model.rewrite([names](graph::Graph& graph) {
    for (const auto& name : names) read_plain_weight(graph, name);
  });
}

}  // namespace kiln
