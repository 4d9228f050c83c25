#include "casts.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include <kiln/graph/autocast.hpp>

namespace kiln::amp {
namespace {

using graph::Node;
using graph::Precision;
using graph::Value;

/// A cast copies, so it would cut a view or a write off from its tensor.
bool can_take_copies(const Node* node) {
  const auto* schema = node->maybeSchema();
  const auto is_tensor = [](const Value* value) { return value->type()->cast<c10::TensorType>() != nullptr; };
  return schema && !schema->hasAnyAliasInfo() && std::ranges::any_of(node->outputs(), is_tensor);
}

/// Squares and exponentials leave float16's range for quite ordinary inputs, whatever the examples show.
bool grows_quickly(const Node* node) {
  const auto name = graph::aten_name(node);
  return name == "pow" || name == "square" || name == "exp" || (name == "mul" && node->input(0) == node->input(1));
}

/// A trace forgets `autocast(enabled=False)`, but keeps the `a.float() @ b.float()` that goes with it.
bool has_operands_made_float(const Node* node) {
  const auto is_made_float = [](const Value* operand) {
    const auto dtype =
        graph::aten_name(operand->node()) == "to" ? graph::constant_argument(operand->node(), "dtype") : std::nullopt;
    return dtype && dtype->isInt() && dtype->toScalarType() == at::kFloat;
  };
  return graph::aten_name(node) == "matmul" && std::ranges::all_of(node->inputs(), is_made_float);
}

/// The number in `masked_fill(mask, -1e9)` and the like, if the reduced type cannot hold it.
std::optional<double> oversized_number(const Value* input, at::ScalarType reduced) {
  const auto constant = torch::jit::toIValue(input);
  const double number = constant && constant->isDouble() ? constant->toDouble()
                        : constant && constant->isInt()  ? static_cast<double>(constant->toInt())
                                                         : 0;
  return std::isfinite(number) && std::abs(number) > largest_in(reduced) ? std::optional(number) : std::nullopt;
}

void clamp_fill_value(Node* node, at::ScalarType reduced) {
  const Value* value = graph::argument(node, "value");
  const auto number = value ? oversized_number(value, reduced) : std::nullopt;
  if (!number) return;
  // Only a tensor of the reduced type needs it, and only the run knows the type.
  graph::Graph& graph = *node->owningGraph();
  const graph::Beside beside(node);
  Value* is_reduced =
      graph::insert(graph, "aten::eq", {graph::insert(graph, "prim::dtype", {node->input(0)}), reduced});
  Node* choice = graph.insertNode(graph.create(c10::prim::If, {is_reduced}));
  for (const double chosen : {std::copysign(largest_in(reduced), *number), *number}) {
    const torch::jit::WithInsertPoint inside(choice->addBlock());
    choice->blocks().back()->registerOutput(graph.insertConstant(chosen));
  }
  graph::set_argument(node, "value", choice->output()->setType(c10::FloatType::get()));
}

Precision precision_for(const Node* node, const CastPlan& plan) {
  const auto usual = graph::autocast_precision(node);
  if (!can_take_copies(node)) return usual == Precision::LikeSelf ? usual : Precision::AsGiven;
  if (const Value* statistics = graph::argument(node, "running_mean"); statistics && usual == Precision::AsGiven) {
    // Batch norm takes either type of input with float32 weights, but only the reduced type with reduced ones.
    const auto is_reduced = [&](const Value* input) {
      return plan.reduced_weights.contains(graph::attribute_name(input).value_or(""));
    };
    if (!plan.full_layers.contains(graph::layer_of(node)))
      return std::ranges::any_of(node->inputs(), is_reduced) ? Precision::Reduced : usual;
  }
  const bool needs_range =
      std::ranges::any_of(node->inputs(),
                          [&](const Value* input) { return oversized_number(input, plan.reduced).has_value(); }) ||
      (plan.reduced == at::kHalf && grows_quickly(node));
  const bool is_kept = plan.full_layers.contains(graph::layer_of(node)) || graph::has_chosen_precision(node) ||
                       has_operands_made_float(node);
  return needs_range || is_kept ? Precision::Full : usual;
}

}  // namespace

double largest_in(at::ScalarType dtype) {
  return dtype == at::kHalf ? static_cast<double>(std::numeric_limits<at::Half>::max())
                            : static_cast<double>(std::numeric_limits<at::BFloat16>::max());
}

void insert_casts(graph::Graph& graph, const CastPlan& plan) {
  // Casts hide the patterns that the choices depend on, so all are made first.
  std::vector<std::pair<Node*, Precision>> choices;
  for (Node* node : graph::nodes(graph)) {
    if (node->kind().is_prim()) continue;
    // Only LibTorch's own operators are sure to have kernels for the reduced type.
    choices.emplace_back(node, node->kind().is_aten()  ? precision_for(node, plan)
                               : can_take_copies(node) ? Precision::Full
                                                       : Precision::AsGiven);
  }
  for (const auto& [node, precision] : choices) {
    if (graph::aten_name(node).ends_with("fill_")) clamp_fill_value(node, plan.reduced);
    graph::compute_in(node, precision, plan.reduced);
  }
  const torch::jit::WithInsertPoint at_end(graph.block());
  graph.return_node()->replaceInput(0, graph::insert_cast(graph.outputs().front(), at::kFloat));
}

}  // namespace kiln::amp
