#include "data/baked_sizes.hpp"

#include <algorithm>
#include <format>
#include <set>

#include <kiln/graph.hpp>

namespace kiln {
namespace {

using graph::Node;
using graph::Value;

/// A place where the graph takes one dimension of a tensor to have a constant size.
struct Assumption {
  Node* node;
  Value* tensor;
  std::int64_t dimension;
  std::int64_t size;
  bool may_be_shorter = false;  ///< Than its axis, as after a convolution.
};

/// `x.view(int(x.size(0)), -1)`: the -1 absorbs any other size without an error.
void add_reshape(Node* node, std::vector<Assumption>& found) {
  const auto target = graph::constant_ints(node->input(1));
  const auto inferred = std::ranges::find(target, -1);
  if (inferred == target.end()) return;
  // Only up to the first constant can the sizes be taken for the input's own.
  const auto constant = std::ranges::find_if(target, [](const auto& size) { return size.value_or(0) > 0; });
  if (constant != target.end())
    found.push_back({node, node->input(0), constant - target.begin(), constant->value_or(0)});
}

/// `for i in range(x.size(0))`: the loop is unrolled into x[0], x[1] and so on, and ignores any further rows.
void add_unrolled_loop(Value* tensor, std::vector<Assumption>& found) {
  std::map<std::int64_t, std::set<std::int64_t>> indices;
  Node* first = nullptr;
  for (const auto& use : tensor->uses()) {
    if (graph::aten_name(use.user) != "select") continue;
    const auto dimension = torch::jit::constant_as<std::int64_t>(use.user->input(1));
    const auto index = torch::jit::constant_as<std::int64_t>(use.user->input(2));
    if (!dimension || !index) continue;
    indices[*dimension].insert(*index);
    if (!first || use.user->isBefore(first)) first = use.user;
  }
  for (const auto& [dimension, taken] : indices) {
    const auto count = std::ssize(taken);
    if (count > 1 && *taken.begin() == 0 && *taken.rbegin() == count - 1)
      found.push_back({first, tensor, dimension, count});
  }
}

/// `max_pool1d(x, x.size(2))`: the kernel is a constant, and what lies past it is ignored.
void add_global_pool(Node* node, std::vector<Assumption>& found) {
  const auto kernel = graph::constant_ints(node->input(1));
  if (kernel.size() == 1 && kernel.front() > 2)
    found.push_back({node, node->input(0), -1, kernel.front().value_or(0), true});
}

std::vector<Assumption> assumptions(graph::Graph& graph, const std::map<std::string, std::int64_t>& captured) {
  std::vector<Assumption> found;
  for (Value* input : graph.inputs()) add_unrolled_loop(input, found);
  for (Node* node : graph::nodes(graph)) {
    if (graph::aten_name(node) == "view" || graph::aten_name(node) == "reshape") add_reshape(node, found);
    if (graph::aten_name(node) == "max_pool1d" || graph::aten_name(node) == "avg_pool1d") add_global_pool(node, found);
    for (Value* output : node->outputs()) add_unrolled_loop(output, found);
  }
  std::erase_if(found, [&](const Assumption& assumption) {
    return !assumption.tensor->type()->cast<c10::TensorType>() ||
           (!assumption.may_be_shorter && std::ranges::count(captured | std::views::values, assumption.size) == 0);
  });
  return found;
}

/// The size that the dimension of each assumption has in a run, or -1.
std::vector<std::int64_t> sizes_seen(const Model& traced, const Example& example,
                                     const std::map<std::string, std::int64_t>& captured) {
  std::vector<std::int64_t> seen;
  graph::observe(traced, example, [&](graph::Graph& graph, const graph::PlaceProbe& place) {
    const auto all = assumptions(graph, captured);
    seen.assign(all.size(), -1);
    for (std::size_t i = 0; i < all.size(); ++i) {
      place(all[i].node, all[i].tensor, [&size = seen[i], at = all[i].dimension](const at::Tensor& tensor) {
        if (at < tensor.dim()) size = tensor.size(at);
      });
    }
  });
  return seen;
}

}  // namespace

std::optional<BakedSize> find_baked_size(const Model& traced, const std::vector<Example>& examples,
                                         const std::map<std::string, std::int64_t>& captured) {
  if (examples.size() < 2 || captured.empty()) return std::nullopt;
  const auto method = graph::of(traced, examples.front().entry);
  const auto suspects = assumptions(*method, captured);
  if (suspects.empty()) return std::nullopt;

  // An assumption is a baked size if the dimension follows an axis that had just that size in the capture.
  std::vector<std::pair<std::size_t, std::string>> candidates;
  for (std::size_t i = 0; i < suspects.size(); ++i) {
    for (const auto& axis : captured | std::views::keys) candidates.emplace_back(i, axis);
  }
  for (const auto& example : examples) {
    const auto seen = sizes_seen(traced, example, captured);
    std::erase_if(candidates, [&](const auto& candidate) {
      const auto& [i, axis] = candidate;
      const auto lost = captured.at(axis) - suspects[i].size;
      const bool may_lose = lost == 0 || (lost > 0 && suspects[i].may_be_shorter);
      return !may_lose || !example.axes.contains(axis) || seen.at(i) != example.axes.at(axis) - lost;
    });
    if (candidates.empty()) return std::nullopt;
  }
  const auto& [i, axis] = candidates.front();
  return BakedSize{axis, std::format("{} takes it to be {}, as it was when traced", graph::describe(suspects[i].node),
                                     suspects[i].size)};
}

}  // namespace kiln
