#include "adapter/layer_uses.hpp"

#include <algorithm>
#include <format>
#include <set>

namespace kiln::load_checkpoint {
namespace {

constexpr auto capture_with_adapter =
    "capture the PEFT model itself from a factory, with its adapter in place, or train one that leaves this layer out";

const std::set<std::string> plain_layers{"Linear", "Conv1D", "Embedding", "MultiheadAttention",
                                         "NonDynamicallyQuantizableLinear"};

/// What a subclass may do and still be the product that it derives from.
const std::set<std::string_view> plain_operators{
    "linear",       "matmul",    "addmm",   "mm",        "conv1d",   "conv2d",  "conv3d", "convolution",
    "_convolution", "embedding", "t",       "transpose", "permute",  "numpy_T", "view",   "reshape",
    "contiguous",   "to",        "type_as", "size",      "sym_size", "Int"};

Names names_in_tie(const Model& model, const std::string& tie) {
  Names names;
  for (const auto& weight : model.weights()) {
    if (weight.tie == tie) names.push_back(weight.name);
  }
  return names;
}

bool is_tensor_operator(const graph::Node* node) {
  return !graph::aten_name(node).empty() && std::ranges::any_of(node->outputs(), [](const graph::Value* output) {
    return output->type()->cast<c10::TensorType>() != nullptr;
  });
}

/// LoRA's own convolution is never dilated.
bool is_dilated(const graph::Node* node) {
  const auto* dilation = graph::argument(node, "dilation");
  return dilation &&
         std::ranges::any_of(graph::constant_ints(dilation), [](auto step) { return step.value_or(1) != 1; });
}

/// A capture reads a tied tensor by one of its names, whichever layer uses it.
void read_own_names(graph::Graph& method, const Names& names) {
  for (graph::Node* node : graph::nodes(method)) {
    const auto read = graph::attribute_read_by(node);
    if (!read || std::ranges::count(names, *read) == 0) continue;
    for (const auto& use : std::vector(node->output()->uses())) {
      const auto own = std::ranges::find(names, graph::layer_of(use.user), parent_name);
      if (own == names.end() || *own == *read) continue;
      const graph::Beside beside(use.user);
      use.user->replaceInput(use.offset, graph::insert_attribute(method, *own));
    }
  }
}

}  // namespace

LayerUses::LayerUses(const Model& model, const EntryPoint& entry)
    : model_(model), methods_(graph::methods_of(model, entry)) {
  for (const auto& method : methods_) {
    for (graph::Node* node : graph::nodes(*method)) {
      nodes_by_layer_.emplace(graph::layer_of(node), node);
      const auto name = graph::attribute_read_by(node);
      const Weight* weight = name ? model.find_weight(*name) : nullptr;
      if (!weight) continue;
      for (const auto& use : node->output()->uses()) {
        if (!graph::reads_only_metadata(use)) users_by_tie_.emplace(weight->tie, use.user);
      }
    }
  }
}

void LayerUses::require_used_by_owners(const std::string& tie, const Names& owners) const {
  const auto [first, last] = users_by_tie_.equal_range(tie);
  for (const auto& [name, user] : std::ranges::subrange(first, last)) {
    if (std::ranges::count(owners, graph::layer_of(user)) > 0) continue;
    throw Error(std::format("the adapter cannot be merged into `{}`, since {} uses that weight without its layer", tie,
                            graph::describe(user)),
                capture_with_adapter);
  }
}

void LayerUses::require_plain_layer(const std::string& layer) const {
  const auto& type = model_.layer(layer).type;
  if (plain_layers.contains(type)) return;
  const auto [first, last] = nodes_by_layer_.equal_range(layer);
  const auto nodes = std::ranges::subrange(first, last) | std::views::values;
  // PEFT follows the scale of an embedding. Any other layer may add its bias by itself.
  const bool is_embedding = std::ranges::count(nodes, "embedding", graph::aten_name) > 0;
  for (const graph::Node* node : nodes) {
    const auto name = graph::aten_name(node);
    const bool is_plain = plain_operators.contains(name) || name == (is_embedding ? "mul" : "add");
    const bool may_not_run = node->owningBlock() != node->owningGraph()->block();  // A script has every padding mode.
    if (!is_tensor_operator(node) || (is_plain && !is_dilated(node)) || (may_not_run && name == "pad")) continue;
    throw Error(std::format("the adapter cannot be merged into the {} `{}`, since LoRA's branch lacks its {}", type,
                            layer, is_plain ? "dilation" : std::format("`{}`", name)),
                capture_with_adapter);
  }
}

void LayerUses::require_mergeable(const std::string& weight, const std::string& layer) const {
  const auto& tie = model_.weight(weight).tie;
  Names owners{layer};
  std::ranges::transform(names_in_tie(model_, tie), std::back_inserter(owners), parent_name);
  require_used_by_owners(tie, owners);
  require_plain_layer(layer);
}

void LayerUses::set_apart(Model& model, const std::map<std::string, at::Tensor>& values) const {
  auto weights = model.weights();
  std::map<std::string, std::vector<Weight*>> ties;
  for (auto& weight : weights) {
    if (values.contains(weight.name)) weight.value = values.at(weight.name);
    ties[weight.tie].push_back(&weight);
  }
  for (const auto& [tie, members] : ties) {
    bool is_broken = false;
    for (Weight* member : members | std::views::drop(1)) {
      const Weight* twin = *std::ranges::find_if(members, [&](const Weight* each) {
        return identity_of(each->value) == identity_of(member->value) || same_bits(each->value, member->value);
      });
      member->tie = twin->name;
      member->value = twin->value;
      is_broken = is_broken || member->tie != tie;
    }
    if (!is_broken) continue;
    const auto names = names_in_tie(model_, tie);
    Names owners;
    std::ranges::transform(names, std::back_inserter(owners), parent_name);
    require_used_by_owners(tie, owners);
    model.rewrite([names](graph::Graph& method) { read_own_names(method, names); });
  }
  model.replace_weights(std::move(weights));
}

}  // namespace kiln::load_checkpoint
