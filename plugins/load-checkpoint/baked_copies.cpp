#include "baked_copies.hpp"

#include <format>
#include <set>

#include <kiln/graph.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln::load_checkpoint {
namespace {

/// A tensor of floats in the graph, and the node that uses it.
struct Constant {
  at::Tensor value;
  const graph::Node* user;
};

void take_stock(graph::Graph& method, std::vector<Constant>& constants, std::set<std::string>& read_ties,
                const Model& model) {
  for (graph::Node* node : graph::nodes(method)) {
    const auto name = graph::attribute_read_by(node);
    if (const Weight* weight = name ? model.find_weight(*name) : nullptr) read_ties.insert(weight->tie);
    const auto value = node->kind() == c10::prim::Constant ? torch::jit::toIValue(node->output()) : std::nullopt;
    if (!value || !value->isTensor() || !node->output()->hasUses()) continue;
    const auto& tensor = value->toTensor();
    if (tensor.numel() > 1 && tensor.is_floating_point() && tensor.layout() == at::kStrided) {
      constants.push_back({tensor, node->output()->uses().front().user});
    }
  }
}

/// Whether a constant has only values of the weight, as a copy, a transpose or a gathered table has.
bool is_drawn_from(const at::Tensor& constant, const at::Tensor& weight) {
  const auto values = weight.to(constant.scalar_type());
  return values.eq(constant.flatten()[0]).any().item<bool>() &&
         at::isin(constant.to(at::kDouble), values.to(at::kDouble)).all().item<bool>();
}

/// Whole numbers, such as the zeros and ones of a mask, may be in a freshly initialised weight by chance.
bool is_distinctive(const at::Tensor& constant) {
  return constant.ne(constant.round()).any().item<bool>() && constant.ne(constant.flatten()[0]).any().item<bool>();
}

}  // namespace

void refuse_baked_copies(const Model& original, const Model& loaded, const Context& context, bool will_be_proven) {
  if (original.capture() == Capture::Scripted) return;
  const auto methods = graph::methods_of(original, context.entry_point());
  std::vector<Constant> constants;
  std::set<std::string> read_ties;
  for (const auto& method : methods) take_stock(*method, constants, read_ties, original);

  std::set<std::string> suspects;
  for (const auto& [constant, user] : constants) {
    for (const auto& weight : original.weights()) {
      const bool is_read = read_ties.contains(weight.tie);
      if (weight.value.is_meta() || !weight.value.is_floating_point() ||
          (is_read && constant.numel() != weight.value.numel()))
        continue;
      if (same_bits(weight.value, loaded.weight(weight.name).value)) continue;
      const bool stands_in_its_place = !is_read && graph::layer_of(user) == parent_name(weight.name);
      if (is_drawn_from(constant, weight.value) && (stands_in_its_place || is_distinctive(constant))) {
        throw Error(
            std::format("the model file has baked `{}` in as a constant for {}, where the checkpoint cannot replace it",
                        weight.name, graph::describe(user)),
            "capture a new instance of the model before it has run and cached anything, and use the weight itself, not "
            "its `.data`");
      }
      if (stands_in_its_place) suspects.insert(weight.name);
    }
  }
  if (suspects.empty() || will_be_proven) return;
  throw Error(std::format("the graph never reads {}, but has constants in the same layer, which are out of date if "
                          "they were computed from the weight",
                          list_names({suspects.begin(), suspects.end()})),
              "capture a new instance of the model before it has run and cached anything, or prove the outputs with "
              "`expect`");
}

}  // namespace kiln::load_checkpoint
