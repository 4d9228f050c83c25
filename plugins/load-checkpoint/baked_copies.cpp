#include "baked_copies.hpp"

#include <format>
#include <set>

#include <kiln/error.hpp>
#include <kiln/graph.hpp>
#include <kiln/tensors.hpp>

namespace kiln::load_checkpoint {
namespace {

bool is_copy_of(const at::Tensor& constant, const at::Tensor& weight) {
  if (constant.numel() != weight.numel() || !constant.is_floating_point() || constant.layout() != at::kStrided)
    return false;
  const auto values = weight.to(constant.scalar_type());
  return constant.flatten().equal(values.flatten()) || (weight.dim() == 2 && constant.equal(values.t()));
}

/// A constant of all zeros or all ones may equal a freshly initialised weight by chance.
bool is_distinctive(const at::Tensor& weight) {
  return weight.numel() > 1 && !weight.eq(weight.flatten()[0]).all().item<bool>();
}

}  // namespace

void refuse_baked_copies(const Model& original, const Model& loaded, const EntryPoint& entry) {
  if (original.capture() == Capture::Scripted) return;
  for (const auto& method : graph::methods_of(original, entry)) {
    std::set<std::string> read;
    std::vector<std::pair<const graph::Node*, at::Tensor>> constants;
    for (graph::Node* node : graph::nodes(*method)) {
      if (node->kind() == c10::prim::GetAttr) read.insert(graph::attribute_name(node->output()).value_or(""));
      const auto value = node->kind() == c10::prim::Constant ? torch::jit::toIValue(node->output()) : std::nullopt;
      if (value && value->isTensor() && value->toTensor().dim() > 0)
        constants.emplace_back(node->output()->uses().front().user, value->toTensor());
    }
    for (const auto& [user, constant] : constants) {
      for (const auto& weight : original.weights()) {
        if (weight.value.is_meta() || !is_copy_of(constant, weight.value) ||
            same_bits(weight.value, loaded.weight(weight.name).value))
          continue;
        if (read.contains(weight.name) && !is_distinctive(weight.value)) continue;
        throw Error(
            std::format("the model file has baked `{}` in as a constant for {}, where the checkpoint cannot replace it",
                        weight.name, graph::describe(user)),
            "use the weight itself there, not its `.data` or a stored copy, and capture the model again");
      }
    }
  }
}

}  // namespace kiln::load_checkpoint
