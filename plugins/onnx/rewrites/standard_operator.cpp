#include "rewrites/standard_operator.hpp"

#include <algorithm>
#include <map>

namespace kiln::onnx {
namespace {

bool compute_the_same(const Node& a, const Node& b) {
  const auto is_same_value = [](const Value& x, const Value& y) {
    return x.exists() ? y.exists() && x.is(y) : !y.exists();
  };
  const auto is_same_setting = [](const Attribute& x, const Attribute& y) {
    return x.name == y.name && x.value == y.value;
  };
  return a.domain == b.domain && a.outputs.size() == b.outputs.size() &&
         std::ranges::equal(a.inputs, b.inputs, is_same_value) &&
         std::ranges::equal(a.attributes, b.attributes, is_same_setting);
}

}  // namespace

void StandardOperator::merge_repeats(Graph& graph) {
  std::multimap<std::pair<std::string, std::string>, const Node*> earlier;  // By operator and first input.
  for (const Node* node : graph.nodes()) {
    if (node->inputs.empty() || node->outputs.size() != 1) continue;
    const auto key = std::pair(node->op, graph.name_of(node->inputs.front()));
    const auto [first, last] = earlier.equal_range(key);
    const auto twin = std::find_if(first, last, [&](const auto& each) {
      return compute_the_same(*each.second, *node) && graph.can_read(*node, each.second->outputs.front());
    });
    if (twin != last && node->origin.rewrite.starts_with("standard-")) {
      graph.replace(node->outputs.front(), twin->second->outputs.front());
    } else {
      earlier.emplace(key, node);
    }
  }
}

Value with_joined_heads(const Value& x, const Graph& graph) {
  const Node* split = graph.producer(x);
  const auto whole = split && split->is("Reshape") ? split->inputs.front() : Value();
  const bool is_same = whole.exists() && is_float(whole, 3) && are_alike(whole.shape()[0], x.shape()[0]) &&
                       are_alike(whole.shape()[1], x.shape()[1]) && whole.extent(2);
  return is_same ? whole : flatten(x, 2);
}

Value with_split_heads(const Value& x, std::int64_t heads) {
  return permute(unflatten(x, 2, {heads, x.fixed_extent(2) / heads}), {0, 2, 1, 3});
}

}  // namespace kiln::onnx
