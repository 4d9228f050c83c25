#include "coupled.hpp"

#include <algorithm>
#include <format>
#include <numeric>

#include <kiln/graph/kernels.hpp>
#include <kiln/kiln.hpp>
#include <kiln/model/channels.hpp>

namespace kiln::prune {
namespace {

using Layer = ChannelMap::Layer;

/// Chooses the channels to drop. Layers that have the same output channels lose them once.
class CoupledChoice {
 public:
  CoupledChoice(const ChannelMap& map, const CoupledRequest& request)
      : map_(map),
        request_(request),
        scores_(map.obstacles.size()),
        places_(map.obstacles.size()),
        is_settled_(map.obstacles.size()),
        is_dropped_(map.obstacles.size()) {
    for (const auto& layer : map.layers) {
      add_scores(layer, layer.outputs, layer.output_axis);
      if (layer.groups == 1) add_scores(layer, layer.inputs, 1 - layer.output_axis);
      if (layer.groups > 1 && !layer.is_depthwise()) note_groups(layer);
      note_pruned(layer);
    }
  }

  /// Returns whether the layer has any output channel that could go.
  bool prune_outputs_of(const Layer& layer) {
    std::map<std::vector<std::size_t>, Channels> parts;  // A grouped layer must lose equally many of each group.
    std::int64_t count = 0;
    for (const auto channel : layer.outputs) {
      if (!map_.obstacles[channel].empty() || is_settled_[channel]) continue;
      is_settled_[channel] = true;
      parts[places_[channel]].push_back(channel);
      ++count;
    }
    const auto kept = kept_of(count, std::ssize(parts), layer);
    for (auto& [place, channels] : parts) {
      std::ranges::stable_sort(channels, std::greater(), [&](std::size_t channel) { return scores_[channel]; });
      for (const auto channel : channels | std::views::drop(std::ssize(channels) * kept / count))
        is_dropped_[channel] = true;
    }
    return std::ranges::any_of(layer.outputs, [&](std::size_t channel) { return map_.obstacles[channel].empty(); });
  }

  at::Tensor are_kept(const Channels& channels) const {
    std::vector<std::uint8_t> flags;
    for (const auto channel : channels) flags.push_back(is_dropped_[channel] ? 0 : 1);
    return at::tensor(flags).ne(0);
  }

 private:
  /// Each layer has the same say, however large its weights are.
  void add_scores(const Layer& layer, const Channels& channels, std::int64_t axis) {
    const auto given = request_.importance(map_.model.weight(layer.weight), axis).to(at::kDouble);
    if (given.sizes() != at::IntArrayRef{std::ssize(channels)} || !all_finite(given))
      throw Error(
          std::format("the pruning function must give one number for each of the slices of `{}`", layer.weight));
    const auto relative = given / given.abs().mean().clamp_min(1e-300);
    const auto scores = relative.accessor<double, 1>();
    for (std::int64_t i = 0; i < scores.size(0); ++i) scores_[channels[i]] += scores[i];
  }

  void note_groups(const Layer& layer) {
    for (const auto& side : {layer.inputs, layer.outputs}) {
      for (std::size_t i = 0; i < side.size(); ++i) places_[side[i]].push_back(i * layer.groups / side.size());
    }
  }

  void note_pruned(const Layer& layer) {
    const auto& mask = map_.model.weight(layer.weight).mask;
    if (!mask.defined()) return;
    const auto rows = layer.by_group(mask).flatten(2).any(2).flatten();
    const auto is_left = rows.accessor<bool, 1>();
    for (std::int64_t i = 0; i < is_left.size(0); ++i) {
      const auto channel = layer.outputs[i];
      if (!is_left[i] && map_.obstacles[channel].empty()) is_settled_[channel] = is_dropped_[channel] = true;
    }
  }

  std::int64_t kept_of(std::int64_t count, std::int64_t parts, const Layer& layer) const {
    if (count == 0) return 0;
    // Under a group norm, several of a layer's outputs are one channel.
    const auto width = std::ranges::count(layer.outputs, layer.outputs.front());
    const auto* fraction = std::get_if<double>(&request_.amount);
    const auto dropped = fraction ? static_cast<std::int64_t>(std::nearbyint(*fraction * static_cast<double>(count)))
                                  : std::get<std::int64_t>(request_.amount) / width;
    if (dropped >= count) {
      throw Error(
          std::format("`amount` would leave none of the {} of `{}`", count_of(count * width, "channel"), layer.weight),
          "give a smaller one, or choose larger layers with `layers_to_prune`");
    }
    const auto multiple = std::lcm(request_.round_to / std::gcd(request_.round_to, width), parts);
    return std::min(count, std::max<std::int64_t>((count - dropped) / multiple, 1) * multiple);
  }

  const ChannelMap& map_;
  const CoupledRequest& request_;
  std::vector<double> scores_;
  std::vector<std::vector<std::size_t>> places_;  ///< For each channel, its group in each grouped layer.
  std::vector<bool> is_settled_;
  std::vector<bool> is_dropped_;
};

}  // namespace

std::map<std::string, at::Tensor> coupled_masks(const Model& model, const CoupledRequest& request,
                                                const Context& context) {
  auto narrowed = context.specialised(model);
  graph::expose_kernels(narrowed);
  const auto map = map_channels(narrowed, context.examples().all().front());
  const auto full_name = [&](const std::string& name) {
    return model.is_specialised() ? name : child_name(context.entry_point().layer, name);
  };

  CoupledChoice choice(map, request);
  std::map<std::string, Names> left_whole;
  for (const auto& layer : map.layers) {
    if (request.weights.contains(full_name(layer.weight)) && !choice.prune_outputs_of(layer))
      left_whole[map.obstacles[layer.outputs.front()]].push_back(full_name(layer.weight));
  }
  for (const auto& [reason, names] : left_whole)
    context.info(std::format("the output channels of {} stay, as {}", list_names(names), reason));

  std::map<std::string, at::Tensor> masks;
  const auto restrict = [&](const std::string& name, const at::Tensor& kept) {
    const auto& old = map.model.weight(name).mask;
    if (!kept.all().item<bool>()) masks[full_name(name)] = (old.defined() ? old & kept : kept).contiguous();
  };
  for (const auto& layer : map.layers) {
    const auto turned = map.model.weight(layer.weight).value.transpose(0, layer.output_axis);
    const auto outputs = choice.are_kept(layer.outputs);
    const auto pairs =
        outputs.view({layer.groups, -1, 1, 1}) & choice.are_kept(layer.inputs).view({layer.groups, 1, -1, 1});
    const auto filters = pairs.expand({-1, -1, -1, turned[0][0].numel()});
    restrict(layer.weight, filters.reshape(turned.sizes()).transpose(0, layer.output_axis));
    if (!layer.bias.empty()) restrict(layer.bias, outputs);
  }
  if (masks.empty())
    throw Error("no channel is pruned",
                "name convolutions or linear layers whose channels can go, with more of them than `round_to`, and an "
                "`amount` of one channel at least");
  return masks;
}

}  // namespace kiln::prune
