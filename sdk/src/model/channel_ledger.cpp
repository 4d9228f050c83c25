#include "model/channel_ledger.hpp"

#include <numeric>

#include <ATen/ATen.h>
#include <torch/csrc/jit/ir/alias_analysis.h>

namespace kiln::channels {
namespace {

/// The tensors of a graph's main block, each with the node before which it can be seen.
std::vector<std::pair<graph::Value*, graph::Node*>> main_tensors(graph::Graph& graph) {
  std::vector<std::pair<graph::Value*, graph::Node*>> found;
  for (graph::Value* input : graph.inputs()) found.emplace_back(input, *graph.nodes().begin());
  for (graph::Node* node : graph.nodes()) {
    for (graph::Value* output : node->outputs()) found.emplace_back(output, node->next());
  }
  std::erase_if(found, [](const auto& each) { return !each.first->type()->template cast<c10::TensorType>(); });
  return found;
}

Glimpse glimpse_of(const at::Tensor& tensor) {
  Glimpse glimpse{tensor.sizes().vec()};
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis)
    glimpse.lines.push_back(
        tensor.as_strided({tensor.size(axis)}, {tensor.stride(axis)}).to(at::kCPU, at::kDouble, false, true));
  return glimpse;
}

}  // namespace

Ledger::Ledger(graph::Graph& graph, const Model& model, const Example& example) {
  const auto own = main_tensors(graph);
  graph::observe(model, example, [&](graph::Graph& running, const graph::PlaceProbe& place) {
    const auto twins = main_tensors(running);
    for (std::size_t i = 0; i < twins.size(); ++i) {
      place(twins[i].second, twins[i].first, [this, value = own.at(i).first](const at::Tensor& tensor) {
        const bool is_plain = tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
                              !tensor.is_quantized() && !tensor.is_complex();
        if (is_plain && tensor.numel() > 0) glimpses_[value] = glimpse_of(tensor);
      });
    }
  });
  // A script reads a bias as an optional value, which no probe takes.
  for (graph::Node* node : graph.nodes()) {
    const Weight* weight = model.find_weight(graph::attribute_read_by(node).value_or(""));
    if (weight && weight->value.dim() == 1 && !glimpse(node->output()) && weight->value.is_floating_point())
      glimpses_[node->output()] = glimpse_of(weight->effective());
  }
  const torch::jit::AliasDb aliases(graph.shared_from_this());
  for (const auto& [value, next] : own) {
    if (aliases.hasWriters(value)) overwritten_.insert(value);
  }
}

const Glimpse* Ledger::glimpse(const graph::Value* tensor) const {
  const auto found = glimpses_.find(tensor);
  return found == glimpses_.end() ? nullptr : &found->second;
}

const Track* Ledger::track(const graph::Value* tensor) const {
  const auto found = tracks_.find(tensor);
  return found == tracks_.end() ? nullptr : &found->second;
}

void Ledger::note(const graph::Value* tensor, Track track) {
  if (overwritten_.contains(tensor)) track.is_constant = at::zeros_like(track.is_constant);
  tracks_[tensor] = std::move(track);
}

at::Tensor Ledger::constants(const graph::Value* tensor) const {
  const Track& own = tracks_.at(tensor);
  const auto& values = glimpses_.at(tensor).lines.at(own.axis);
  return at::where(own.is_constant & values.isfinite(), values, NAN);
}

Channels Ledger::fresh(std::int64_t count) {
  Channels channels(count);
  std::iota(channels.begin(), channels.end(), parents_.size());
  std::ranges::copy(channels, std::back_inserter(parents_));
  obstacles_.resize(parents_.size());
  return channels;
}

Channels Ledger::along(const Weight& weight, std::int64_t axis, std::int64_t count) {
  auto& channels = axes_[weight.tie][{axis, count}];
  if (channels.empty()) channels = fresh(count);
  return channels;
}

void Ledger::unite(const Channels& some, const Channels& others) {
  for (std::size_t i = 0; i < some.size(); ++i) parents_[root_of(some[i])] = root_of(others.at(i));
}

void Ledger::pin(const Channels& channels, const std::string& reason) {
  for (const auto channel : channels) {
    if (obstacles_[channel].empty()) obstacles_[channel] = reason;
  }
}

void Ledger::pin(const Weight& weight, const std::string& reason) {
  for (const auto& [axis, channels] : axes_[weight.tie]) pin(channels, reason);
}

std::size_t Ledger::root_of(std::size_t channel) {
  while (parents_[channel] != channel) channel = parents_[channel] = parents_[parents_[channel]];
  return channel;
}

void Ledger::finish(ChannelMap& map) {
  map.obstacles.resize(parents_.size());
  for (std::size_t channel = 0; channel < parents_.size(); ++channel) {
    if (auto& obstacle = map.obstacles[root_of(channel)]; obstacle.empty()) obstacle = obstacles_[channel];
  }
  const auto settle = [&](Channels& channels) {
    for (auto& channel : channels) channel = root_of(channel);
  };
  for (auto& layer : map.layers) {
    settle(layer.inputs);
    settle(layer.outputs);
  }
  for (auto& vector : map.vectors) settle(vector.channels);
  for (auto& count : map.counts) settle(count.channels);
}

}  // namespace kiln::channels
