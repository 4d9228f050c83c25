// Finds the last floating-point values of a model whose outputs are decisions.
#include <algorithm>
#include <set>

#include <kiln/data/drift.hpp>
#include <kiln/graph.hpp>

namespace kiln {
namespace {

bool decides(const graph::Node* node) {
  // Softmax and sigmoid saturate to whole numbers.
  static const std::set<std::string_view> names{
      "argmax",  "argmin", "argsort", "sort",  "topk", "max",  "min",       "gt",      "ge",      "lt",     "le",
      "greater", "less",   "round",   "floor", "ceil", "sign", "bucketize", "nonzero", "softmax", "sigmoid"};
  return names.contains(graph::aten_name(node)) && node->input(0)->type()->cast<c10::TensorType>();
}

/// Whether nothing of interest lies before a node: it is one of the model's layers, or takes only a size.
bool ends_search(const graph::Node* node, const std::set<std::string>& parameters) {
  const auto is_parameter = [&](const graph::Value* input) {
    return parameters.contains(graph::attribute_name(input).value_or(""));
  };
  const auto name = graph::aten_name(node);
  return name == "size" || name == "sym_size" || std::ranges::any_of(node->inputs(), is_parameter);
}

void return_decision_inputs(graph::Graph& graph, const std::set<std::string>& parameters) {
  std::set<const graph::Value*> needed(graph.outputs().begin(), graph.outputs().end());
  std::vector<graph::Value*> found;
  const auto is_needed = [&](const graph::Value* value) { return needed.contains(value); };
  for (graph::Node* node : graph.nodes().reverse()) {
    // A loop may only append to a list, and have no outputs.
    if (node->blocks().empty() && std::ranges::none_of(node->outputs(), is_needed)) continue;
    if (decides(node)) found.push_back(node->input(0));
    if (decides(node) || ends_search(node, parameters)) continue;
    for (std::vector<graph::Node*> open{node}; !open.empty();) {
      graph::Node* inner = open.back();
      open.pop_back();
      needed.insert(inner->inputs().begin(), inner->inputs().end());
      for (graph::Block* block : inner->blocks()) {
        open.push_back(block->return_node());
        for (graph::Node* each : block->nodes()) open.push_back(each);
      }
    }
  }
  graph::Node* list = graph.appendNode(graph.createList(c10::TensorType::get(), found));
  graph.return_node()->replaceInput(0, list->output());
}

}  // namespace

bool is_discrete(const c10::IValue& leaf) {
  if (!leaf.isTensor()) return true;
  const auto& tensor = leaf.toTensor();
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized() || tensor.is_complex())
    return false;
  if (!tensor.is_floating_point()) return true;
  const auto start = tensor.flatten().slice(0, 0, 64);  // Which settles it for nearly any large output.
  return start.equal(start.round()) && tensor.equal(tensor.round());
}

Model before_decisions(Model model) {
  std::set<std::string> parameters;
  for (const auto& weight : model.weights()) {
    if (weight.is_parameter) parameters.insert(weight.name);
  }
  model.rewrite([parameters](graph::Graph& graph) { return_decision_inputs(graph, parameters); });
  return model;
}

}  // namespace kiln
