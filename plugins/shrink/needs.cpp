#include "needs.hpp"

#include <algorithm>
#include <format>
#include <span>

#include <kiln/kiln.hpp>

namespace kiln::shrink {
namespace {

using Layer = ChannelMap::Layer;

/// As groups, outputs and inputs: whether a filter has any weight that is not zero.
at::Tensor connections_of(const Layer& layer, const Model& model) {
  return layer.by_group(model.weight(layer.weight).effective()).ne(0).any(3);
}

/// Starts from the channels that cannot go, and adds what those need, until that is all.
class Needs {
 public:
  explicit Needs(const ChannelMap& map) : map_(map), reasons_(map.obstacles) {
    for (const auto& layer : map.layers) connections_.push_back(connections_of(layer, map.model));
  }

  Names settled() {
    // Channels are kept for a layer's shape only once it is known which it reads.
    do {
      do {
        has_grown_ = false;
        for (auto index = map_.layers.size(); index-- > 0;) add_inputs(map_.layers[index], connections_[index]);
      } while (has_grown_);
      for (const auto& layer : map_.layers | std::views::reverse) {
        if (!has_grown_) add_for_shape(layer);
      }
    } while (has_grown_);
    return reasons_;
  }

 private:
  bool is_needed(std::size_t channel) const { return !reasons_[channel].empty(); }

  std::int64_t needed_among(std::span<const std::size_t> channels) const {
    return std::ranges::count_if(channels, [&](std::size_t channel) { return is_needed(channel); });
  }

  void add(std::size_t channel, const std::string& reason) {
    if (is_needed(channel)) return;
    reasons_[channel] = reason;
    has_grown_ = true;
  }

  void add_inputs(const Layer& layer, const at::Tensor& connections) {
    if (layer.is_depthwise()) return;
    std::vector<std::uint8_t> is_wanted;
    for (const auto output : layer.outputs) is_wanted.push_back(is_needed(output) ? 1 : 0);
    const auto read = (connections & at::tensor(is_wanted).ne(0).view({layer.groups, -1, 1})).any(1).flatten();
    const auto is_read = read.accessor<bool, 1>();
    const auto constants = layer.constants.accessor<double, 1>();
    const auto name = parent_name(layer.weight);
    for (std::int64_t i = 0; i < is_read.size(0); ++i) {
      if (!is_read[i] || constants[i] == 0 || is_needed(layer.inputs[i])) continue;
      if (std::isnan(constants[i])) {
        add(layer.inputs[i], std::format("`{}` reads them, and nothing proves them constant", name));
      } else if (layer.is_padded || !layer.can_take_bias) {
        add(layer.inputs[i], std::format("a bias or a norm makes them constants other than 0, which `{}` {}", name,
                                         layer.is_padded ? "pads or spaces with zeros" : "has no bias of its own for"));
      }
    }
  }

  void top_up(std::span<const std::size_t> channels, std::int64_t count, const std::string& reason) {
    for (const auto channel : channels) {
      if (needed_among(channels) >= count) return;
      add(channel, reason);
    }
  }

  void add_for_shape(const Layer& layer) {
    // With one, a `squeeze` or a broadcast could take the axis for another.
    for (const auto& channels : {layer.inputs, layer.outputs})
      top_up(channels, 2, "a layer keeps two channels at least");
    if (layer.groups == 1 || layer.is_depthwise()) return;
    const auto of_group = [&](const Channels& all, std::int64_t group) {
      return std::span(all).subspan(group * all.size() / layer.groups, all.size() / layer.groups);
    };
    const auto reason = std::format("the groups of `{}` must stay of one size", parent_name(layer.weight));
    for (const auto& side : {layer.inputs, layer.outputs}) {
      std::int64_t most = 1;
      for (std::int64_t group = 0; group < layer.groups; ++group)
        most = std::max(most, needed_among(of_group(side, group)));
      for (std::int64_t group = 0; group < layer.groups; ++group) {
        const bool stays =
            needed_among(of_group(layer.inputs, group)) + needed_among(of_group(layer.outputs, group)) > 0;
        if (stays) top_up(of_group(side, group), most, reason);
      }
    }
  }

  const ChannelMap& map_;
  std::vector<at::Tensor> connections_;
  Names reasons_;
  bool has_grown_ = false;
};

}  // namespace

Names reasons_to_keep(const ChannelMap& map) { return Needs(map).settled(); }

std::vector<bool> pruned_somewhere(const ChannelMap& map) {
  std::vector<bool> is_pruned(map.obstacles.size());
  const auto note = [&](const Channels& channels, const at::Tensor& flags) {
    const auto is_flagged = flags.accessor<bool, 1>();
    for (std::int64_t i = 0; i < is_flagged.size(0); ++i)
      is_pruned[channels[i]] = is_pruned[channels[i]] || is_flagged[i];
  };
  for (const auto& layer : map.layers) {
    const auto connections = connections_of(layer, map.model);
    note(layer.outputs, ~connections.any(2).flatten());
    note(layer.inputs, ~connections.any(1).flatten() | ~layer.constants.isnan());
  }
  return is_pruned;
}

}  // namespace kiln::shrink
