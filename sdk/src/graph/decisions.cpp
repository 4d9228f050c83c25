#include <algorithm>
#include <set>
#include <unordered_set>

#include <kiln/graph/decisions.hpp>

namespace kiln::graph {
namespace {

/// Whatever a branch or a loop gives counts too.
std::unordered_set<const Value*> values_from_arguments(Graph& graph) {
  std::unordered_set<const Value*> found(graph.inputs().begin() + 1, graph.inputs().end());
  for (Node* node : nodes(graph)) {
    const auto is_found = [&](const Value* value) { return found.contains(value); };
    if (node->blocks().empty() && std::ranges::none_of(node->inputs(), is_found)) continue;
    found.insert(node->outputs().begin(), node->outputs().end());
    for (Block* block : node->blocks()) found.insert(block->inputs().begin(), block->inputs().end());
  }
  return found;
}

bool truncates(const Node* node) {
  const auto type = aten_name(node) == "to" ? constant_argument(node, "dtype") : std::nullopt;
  return type && type->isInt() && (type->toScalarType() == at::kLong || type->toScalarType() == at::kInt);
}

std::vector<Value*> deciding_values(Node* node) {
  static const std::set<std::string_view> by_two{"gt", "ge", "lt", "le", "greater", "less"};
  static const std::set<std::string_view> by_one{"floor", "ceil", "trunc", "index"};
  static const std::set<std::string_view> by_order{"topk", "sort", "argsort", "argmax", "argmin"};
  const auto name = aten_name(node);
  if (by_two.contains(name) || std::string_view(node->kind().toUnqualString()) == "nms")
    return node->inputs().slice(0, std::min<std::size_t>(2, node->inputs().size())).vec();
  if (by_one.contains(name) || truncates(node)) return {node->input(0)};
  const bool has_order = by_order.contains(name) || ((name == "max" || name == "min") && node->outputs().size() == 2);
  const auto axis = has_order ? constant_argument(node, "dim") : std::nullopt;
  return axis && axis->isInt() ? std::vector{node->outputs().back()} : std::vector<Value*>();
}

}  // namespace

std::map<std::string, std::vector<Decision>> decisions_in(Graph& graph) {
  const auto varying = values_from_arguments(graph);
  std::map<std::string, std::vector<Decision>> found;
  for (Node* node : nodes(graph)) {
    for (Value* value : deciding_values(node)) {
      if (varying.contains(value) && value->type()->cast<c10::TensorType>())
        found[node->kind().toQualString()].push_back({node, value});
    }
  }
  return found;
}

}  // namespace kiln::graph
