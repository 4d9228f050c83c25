// Walks a graph once, and notes which channels each layer makes and reads.
#include <algorithm>
#include <format>

#include <ATen/ATen.h>
#include <torch/csrc/jit/passes/remove_mutation.h>

#include <kiln/graph/kernels.hpp>

#include "model/channel_ledger.hpp"

namespace kiln {
namespace channels {
namespace {

/// A layer as its node has it, before its channels are known.
struct LayerCall {
  ChannelMap::Layer layer;
  graph::Value* input = nullptr;
  graph::Value* bias = nullptr;  ///< Null if it has none.
};

graph::Value* unless_none(graph::Value* value, const Model& model) {
  const auto name = value ? graph::attribute_name(value) : std::nullopt;
  const bool is_none = !value || value->mustBeNone() ||
                       (name && !model.find_weight(*name) && graph::attribute_of(model, *name).isNone());
  return is_none ? nullptr : value;
}

std::optional<LayerCall> convolution_at(graph::Node* node, const Model& model) {
  const auto name = graph::aten_name(node);
  if (name.find("conv") == std::string_view::npos || !graph::argument(node, "groups")) return std::nullopt;
  const auto weight = graph::attribute_name(graph::before_casts(node->input(1)));
  const auto groups = graph::constant_argument(node, "groups");
  const auto flag = graph::argument(node, "transposed")
                        ? graph::constant_argument(node, "transposed")
                        : std::optional<c10::IValue>(name.find("transpose") != std::string_view::npos);
  if (!weight || !model.find_weight(*weight) || !groups || !flag || (flag->toBool() && groups->toInt() > 1))
    return std::nullopt;
  const graph::Value* padding = graph::argument(node, "padding");
  const auto widths = graph::constant_ints(padding);
  const bool is_unpadded = !widths.empty() && std::ranges::count(widths, 0) == std::ssize(widths);
  return LayerCall{{.weight = *weight,
                    .output_axis = flag->toBool() ? 1 : 0,
                    .groups = groups->toInt(),
                    .is_padded = flag->toBool() || !is_unpadded},
                   node->input(0),
                   unless_none(node->input(2), model)};
}

std::optional<LayerCall> layer_at(graph::Node* node, const Model& model) {
  const auto call = graph::match_kernel(node, model);
  if (!call || call->kind != graph::KernelCall::Kind::Linear) return convolution_at(node, model);
  graph::Value* bias = graph::aten_name(node) == "addmm" ? node->input(0) : graph::argument(node, "bias");
  const auto& matrix = call->matrices.front();
  return LayerCall{{.weight = matrix.weight, .output_axis = matrix.output_axis}, call->input, unless_none(bias, model)};
}

class Mapper {
 public:
  Mapper(const Model& model, const Example& example)
      : graph_(graph::of(model, {})), nodes_(graph::nodes(*graph_)), ledger_(*graph_, model, example), map_{model} {}

  ChannelMap run() {
    for (std::size_t position = 0; position < nodes_.size(); ++position) {
      const auto known = map_.counts.size();
      visit(nodes_[position], position);
      for (auto& count : map_.counts | std::views::drop(known)) count.position = position;
    }
    for (const graph::Value* output : graph_->outputs()) pin(output, "the model returns them");
    pin_weights_with_other_uses();
    ledger_.finish(map_);
    return map_;
  }

 private:
  const Model& model() const { return map_.model; }

  void visit(graph::Node* node, std::size_t position) {
    if (note_vector(node) || note_size(node) || is_list_to_join(node)) return;
    auto result = std::optional<Track>();
    if (const auto call = layer_at(node, model())) {
      result = through_layer(node, *call, position);
    } else if (std::ranges::none_of(node->outputs().slice(std::min<std::size_t>(node->outputs().size(), 1)),
                                    &graph::Value::hasUses)) {
      result = follow(node, ledger_, map_.counts);
    }
    if (result) {
      ledger_.note(node->output(0), *result);
      return;
    }
    for (std::size_t offset = 0; offset < node->inputs().size(); ++offset) {
      const bool reads_size = graph::aten_name(node).find("size") != std::string_view::npos ||
                              graph::aten_name(node).find("numel") != std::string_view::npos;
      if (reads_size || !graph::reads_only_metadata({node, offset})) pin_at(node->input(offset), node);
    }
    for (const graph::Block* block : node->blocks()) {
      for (const graph::Value* output : block->outputs()) pin_at(output, node);
    }
  }

  void pin(const graph::Value* value, const std::string& reason) {
    if (const Track* track = ledger_.track(value)) ledger_.pin(track->channels, reason);
    if (!is_list_to_join(value->node())) return;
    for (const graph::Value* piece : value->node()->inputs()) pin(piece, reason);
  }

  void pin_at(const graph::Value* value, const graph::Node* user) {
    if (!ledger_.track(value) && !is_list_to_join(value->node())) return;
    const bool packs = user->kind() == c10::prim::TupleConstruct || user->kind() == c10::prim::DictConstruct;
    const bool is_nested = user->owningBlock() != graph_->block() || !user->blocks().empty();
    const auto* cause = is_nested ? " takes them in a branch or a loop" : " needs all of them";
    pin(value, packs ? "the model returns them" : graph::describe(user) + cause);
  }

  static bool is_list_to_join(const graph::Node* node) {
    return node->kind() == c10::prim::ListConstruct && std::ranges::all_of(node->output()->uses(), [](const auto& use) {
             return graph::aten_name(use.user) == "cat" || graph::aten_name(use.user) == "concat";
           });
  }

  /// A weight with one long axis is followed like any tensor, which covers biases, norms and scales alike.
  bool note_vector(graph::Node* node) {
    const Weight* weight = model().find_weight(graph::attribute_read_by(node).value_or(""));
    if (!weight || !ledger_.glimpse(node->output()) || weight->value.numel() < 2) return false;
    const auto sizes = weight->value.sizes();
    const auto axis = std::ranges::find(sizes, weight->value.numel()) - sizes.begin();
    const auto is_filter = [&](graph::Node* user) {
      const auto call = layer_at(user, model());
      return call && call->layer.weight == weight->name;
    };
    if (axis == std::ssize(sizes) || std::ranges::any_of(graph::consumers_of(node->output()), is_filter)) return false;
    const auto channels = ledger_.along(*weight, axis, sizes[axis]);
    map_.vectors.push_back({weight->name, axis, channels});
    ledger_.note(node->output(), {axis, channels, at::ones({sizes[axis]}, at::kBool)});
    vector_reads_.insert(node);
    return true;
  }

  /// The model may compute with the number of channels, so it will go on being told the old one.
  bool note_size(const graph::Node* node) {
    const Track* track = graph::aten_name(node) == "size" ? ledger_.track(node->input(0)) : nullptr;
    if (!track) return false;
    const auto axis =
        node->inputs().size() == 1 ? std::optional<c10::IValue>(track->axis) : graph::constant_argument(node, "dim");
    if (axis && c10::maybe_wrap_dim(axis->toInt(), ledger_.glimpse(node->input(0))->rank()) == track->axis)
      map_.counts.push_back({.axis = track->axis, .channels = track->channels});
    return axis.has_value();
  }

  std::optional<Track> through_layer(graph::Node* node, LayerCall call, std::size_t position) {
    auto& layer = call.layer;
    const Weight& weight = model().weight(layer.weight);
    const Glimpse* seen = ledger_.glimpse(node->output());
    if (!seen || !ledger_.glimpse(call.input)) return std::nullopt;
    const auto axis = seen->rank() - weight.value.dim() + 1;
    layer.position = position;
    layer.inputs =
        ledger_.along(weight, 1 - layer.output_axis, weight.value.size(1 - layer.output_axis) * layer.groups);
    layer.outputs = ledger_.along(weight, layer.output_axis, weight.value.size(layer.output_axis));
    if (layer.is_depthwise()) {
      Channels sources;
      for (const auto input : layer.inputs)
        sources.insert(sources.end(), layer.outputs.size() / layer.inputs.size(), input);
      ledger_.unite(layer.outputs, sources);
    }
    connect_input(layer, call.input, axis, node);
    const bool has_constant_bias = connect_bias(layer, call.bias, node);
    layer.can_take_bias = call.bias ? !layer.bias.empty() : graph::argument(node, "bias") != nullptr;
    map_.layers.push_back(layer);

    const auto is_silent = layer.is_padded ? layer.constants == 0 : ~layer.constants.isnan();
    const auto reads = layer.by_group(weight.effective()).ne(0).any(3) & ~is_silent.view({layer.groups, 1, -1});
    return Track{axis, layer.outputs, ~reads.any(2).flatten() & has_constant_bias};
  }

  void connect_input(ChannelMap::Layer& layer, const graph::Value* input, std::int64_t axis, const graph::Node* node) {
    const Track* track = ledger_.track(input);
    if (track && track->axis == axis) {
      ledger_.unite(layer.inputs, track->channels);
      layer.constants = ledger_.constants(input);
      return;
    }
    pin_at(input, node);
    const bool is_given = input->node()->kind() == c10::prim::Param;
    ledger_.pin(layer.inputs, is_given ? "the model takes them" : "they come from " + graph::describe(input->node()));
    layer.constants = at::full({std::ssize(layer.inputs)}, NAN, at::kDouble);
  }

  /// Returns whether what is added is constant.
  bool connect_bias(ChannelMap::Layer& layer, graph::Value* bias, const graph::Node* node) {
    if (!bias) return true;
    const Track* track = ledger_.track(bias);
    if (!track || ledger_.glimpse(bias)->rank() != 1) {
      pin_at(bias, node);
      ledger_.pin(layer.outputs, graph::describe(node) + " adds a tensor that has all of them");
      return false;
    }
    ledger_.unite(layer.outputs, track->channels);
    layer.bias = graph::attribute_name(graph::before_casts(bias)).value_or("");
    return track->is_constant.all().item<bool>();
  }

  void pin_weights_with_other_uses() {
    std::map<const graph::Node*, const ChannelMap::Layer*> layers;
    std::map<std::string, std::set<std::pair<std::int64_t, std::int64_t>>> forms;
    for (const auto& layer : map_.layers) {
      layers[nodes_[layer.position]] = &layer;
      forms[model().weight(layer.weight).tie].emplace(layer.output_axis, layer.groups);
    }
    std::map<std::string, std::size_t> uses;
    for (graph::Node* node : nodes_) {
      const Weight* weight = model().find_weight(graph::attribute_read_by(node).value_or(""));
      if (!weight) continue;
      const auto consumers = graph::consumers_of(node->output());
      uses[weight->tie] += consumers.size();
      if (weight->encoded) ledger_.pin(*weight, "they are quantized already");
      const auto is_its_layer = [&](const graph::Node* user) {
        return layers.contains(user) && layers[user]->weight == weight->name;
      };
      const auto reads_size = [](const auto& use) { return graph::aten_name(use.user) == "size"; };
      const bool is_followed = vector_reads_.contains(node)
                                   ? forms[weight->tie].empty()
                                   : forms[weight->tie].size() == 1 && std::ranges::all_of(consumers, is_its_layer) &&
                                         std::ranges::none_of(node->output()->uses(), reads_size);
      if (!is_followed) ledger_.pin(*weight, std::format("`{}` has another use too", weight->name));
    }
    for (auto& layer : map_.layers) {
      const auto is_shared = [&](const std::string& name) {
        return !name.empty() && uses[model().weight(name).tie] > 1;
      };
      layer.can_take_bias = layer.can_take_bias && !is_shared(layer.weight) && !is_shared(layer.bias);
    }
  }

  std::shared_ptr<graph::Graph> graph_;
  std::vector<graph::Node*> nodes_;
  Ledger ledger_;
  ChannelMap map_;
  std::set<const graph::Node*> vector_reads_;
};

}  // namespace
}  // namespace channels

at::Tensor ChannelMap::Layer::by_group(const at::Tensor& tensor) const {
  return tensor.transpose(0, output_axis)
      .reshape({groups, std::ssize(outputs) / groups, std::ssize(inputs) / groups, -1});
}

ChannelMap map_channels(Model model, const Example& example) {
  model.rewrite([](graph::Graph& graph) { torch::jit::RemoveTensorMutation(graph.shared_from_this()); });
  return channels::Mapper(model, example).run();
}

}  // namespace kiln
