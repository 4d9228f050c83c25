// Cuts channels out of the weights, and has the graph agree.
#include <algorithm>
#include <map>
#include <span>

#include <ATen/ATen.h>

#include <kiln/graph.hpp>
#include <kiln/model/channels.hpp>

namespace kiln {
namespace {

class ChannelRemoval {
 public:
  ChannelRemoval(const std::vector<bool>& kept, const ChannelMap& map) : kept_(kept), map_(map) {}

  Model run() {
    for (const auto& layer : map_.layers) fold_constants(layer);
    for (const auto& layer : map_.layers) cut(layer);
    for (const auto& vector : map_.vectors) {
      cut(vector.weight,
          [&](const at::Tensor& tensor) { return tensor.index_select(vector.axis, places_kept(vector.channels)); });
    }
    std::vector<Weight> weights;
    for (const auto& weight : map_.model.weights()) {
      auto& result = weights.emplace_back(weight);
      if (const auto found = cut_.find(weight.tie); found != cut_.end()) {
        std::tie(result.value, result.mask) = found->second;
        if (result.mask.defined() && result.mask.all().item<bool>()) result.mask.reset();
        result.product.reset();
      }
      if (new_biases_.contains(weight.name)) weights.push_back(new_biases_.at(weight.name));
    }
    auto model = map_.model;
    model.replace_weights(std::move(weights));
    model.rewrite(graph_edits());
    return model;
  }

 private:
  at::Tensor places_kept(std::span<const std::size_t> channels) const {
    std::vector<std::int64_t> places;
    for (std::size_t i = 0; i < channels.size(); ++i) {
      if (kept_[channels[i]]) places.push_back(static_cast<std::int64_t>(i));
    }
    return at::tensor(places, at::kLong);
  }

  bool is_whole(const Channels& channels) const { return places_kept(channels).numel() == std::ssize(channels); }

  void fold_constants(const ChannelMap::Layer& layer) {
    if (layer.is_depthwise() || is_whole(layer.inputs)) return;
    const Weight& weight = map_.model.weight(layer.weight);
    const auto gone = layer.constants.nan_to_num(0).index_fill(0, places_kept(layer.inputs), 0);
    const auto filters = layer.by_group(weight.effective().to(at::kDouble)).sum(3);
    const auto shift = (filters * gone.view({layer.groups, 1, -1})).sum(2).flatten();
    const auto kept_shift = shift.index_select(0, places_kept(layer.outputs));
    if (!kept_shift.any().item<bool>()) return;
    if (layer.bias.empty()) {
      new_biases_[layer.weight] = {.name = layer.weight + "_bias", .value = kept_shift.type_as(weight.value)};
    } else {
      const Weight& bias = map_.model.weight(layer.bias);
      shifted_[bias.tie] = (bias.effective() + shift).type_as(bias.value);
    }
  }

  void cut(const std::string& name, const std::function<at::Tensor(const at::Tensor&)>& smaller) {
    const Weight& weight = map_.model.weight(name);
    const auto shifted = shifted_.find(weight.tie);
    if (shifted != shifted_.end()) {
      cut_[weight.tie] = {smaller(shifted->second), at::Tensor()};
    } else if (!weight.encoded) {
      cut_[weight.tie] = {smaller(weight.value), weight.mask.defined() ? smaller(weight.mask) : at::Tensor()};
    }
  }

  void cut(const ChannelMap::Layer& layer) {
    if (is_whole(layer.inputs) && is_whole(layer.outputs)) return;
    cut(layer.weight, [&](const at::Tensor& tensor) {
      const auto of_group = [&](const Channels& all, std::int64_t group) {
        const auto width = all.size() / layer.groups;
        return places_kept(std::span(all).subspan(group * width, width));
      };
      const auto groups = tensor.transpose(0, layer.output_axis).chunk(layer.groups);
      std::vector<at::Tensor> left;
      for (std::int64_t group = 0; group < layer.groups; ++group) {
        const auto rows = groups[group].index_select(0, of_group(layer.outputs, group));
        if (rows.size(0) > 0) left.push_back(rows.index_select(1, of_group(layer.inputs, group)));
      }
      groups_[layer.position] = std::ssize(left);
      return at::cat(left).transpose(0, layer.output_axis).contiguous();
    });
  }

  static void set_size(graph::Graph& graph, graph::Node* reshape, std::int64_t axis, std::int64_t size) {
    graph::Value* old = reshape->input(1);
    auto items = old->node()->inputs().vec();
    if (const auto constant = torch::jit::toIValue(old)) {
      for (const auto each : constant->toIntVector()) items.push_back(graph.insertConstant(each));
    }
    items.at(axis) = graph.insertConstant(size);
    reshape->replaceInput(1, graph.insertNode(graph.createList(c10::IntType::get(), items))->output());
  }

  static void recount(graph::Graph& graph, graph::Node* node, std::int64_t axis, std::int64_t before,
                      std::int64_t after) {
    const graph::Beside beside(node);
    if (const auto groups = graph::constant_argument(node, "num_groups")) {
      graph::set_argument(node, "num_groups", graph.insertConstant(groups->toInt() * after / before));
    } else if (graph::aten_name(node) != "size") {
      set_size(graph, node, axis, after);
    } else if (node->inputs().size() == 2) {
      node->output()->replaceAllUsesWith(graph.insertConstant(before));
    } else {
      const graph::Beside behind(node, graph::Beside::Side::After);
      graph::insert(graph, "aten::_set_item", {node->output(), axis, before});
    }
  }

  Model::Rewrite graph_edits() const {
    std::vector<std::pair<ChannelMap::Count, std::int64_t>> counts;
    for (const auto& count : map_.counts) {
      if (!is_whole(count.channels)) counts.emplace_back(count, places_kept(count.channels).numel());
    }
    std::map<std::size_t, std::string> biases;
    for (const auto& layer : map_.layers) {
      if (new_biases_.contains(layer.weight)) biases[layer.position] = new_biases_.at(layer.weight).name;
    }
    return [counts, biases, groups = groups_](graph::Graph& graph) {
      const auto all = graph::nodes(graph);
      for (const auto& [count, left] : counts)
        recount(graph, all[count.position], count.axis, std::ssize(count.channels), left);
      for (const auto& [position, name] : biases) {
        const graph::Beside beside(all[position]);
        graph::set_argument(all[position], "bias", graph::insert_attribute(graph, name));
      }
      for (const auto& [position, left] : groups) {
        const graph::Beside beside(all[position]);
        if (graph::argument(all[position], "groups"))
          graph::set_argument(all[position], "groups", graph.insertConstant(left));
      }
    };
  }

  const std::vector<bool>& kept_;
  const ChannelMap& map_;
  std::map<std::string, at::Tensor> shifted_;                     ///< Biases, by their ties.
  std::map<std::string, std::pair<at::Tensor, at::Tensor>> cut_;  ///< Values and masks, by their ties.
  std::map<std::string, Weight> new_biases_;                      ///< By the weight of their layer.
  std::map<std::size_t, std::int64_t> groups_;                    ///< By the position of the layer.
};

}  // namespace

Model with_only(const std::vector<bool>& kept, const ChannelMap& map) { return ChannelRemoval(kept, map).run(); }

}  // namespace kiln
