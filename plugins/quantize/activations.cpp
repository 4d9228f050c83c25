#include "activations.hpp"

#include <torch/csrc/jit/ir/alias_analysis.h>

#include <kiln/kiln.hpp>

namespace kiln::quantize {
namespace {

/// A node's result or, if that only goes into a clamp, the clamp's. Levels are not wasted on what it would cut off.
graph::Value* activated(graph::Node* node) {
  graph::Node* next = sole_user(node->output());
  return is_clamp(next) ? next->output() : node->output();
}

bool is_sum(const graph::Node* node) {
  return graph::aten_name(node) == "add" && node->inputs().size() == 3 &&
         node->output()->type()->cast<c10::TensorType>();
}

/// The values that one site takes. A second pass counts them, once the first has found their ends.
class Spread {
 public:
  void widen(const at::Tensor& values) {
    const auto [low, high] = at::aminmax(values);
    is_finite_ = is_finite_ && low.isfinite().item<bool>() && high.isfinite().item<bool>();
    low_ = std::min(low_, low.item<double>());
    high_ = std::max(high_, high.item<double>());
  }

  void count(const at::Tensor& values) {
    if (is_finite_ && high_ > low_) counts_ = counts_ + at::histc(values.cpu(), bins, low_, high_).to(at::kDouble);
  }

  std::optional<Levels> levels(const Ranging& ranging) const {
    const auto& [percentile, is_symmetric] = ranging;
    const auto spanning = is_symmetric ? Levels::symmetric : Levels::spanning;
    if (!is_finite_) return std::nullopt;
    if (!percentile || high_ == low_) return spanning(low_, high_);
    const auto below = counts_.cumsum(0) / counts_.sum();
    const auto bins_under = [&](double share) { return below.lt(share).sum().item<double>(); };
    const auto width = (high_ - low_) / bins;
    return spanning(low_ + width * bins_under(1 - *percentile / 100),
                    std::min(high_, low_ + width * (bins_under(*percentile / 100) + 1)));
  }

 private:
  static constexpr std::int64_t bins = 8192;

  double low_ = 0;
  double high_ = 0;
  bool is_finite_ = true;
  at::Tensor counts_ = at::zeros({bins}, at::kDouble);
};

struct ChannelMean {
  void add(const at::Tensor& input, std::int64_t channel_axis) {
    const auto rows = input.movedim(channel_axis, -1).reshape({-1, input.size(channel_axis)});
    sums = sums + rows.sum(0).to(at::kDouble);
    count += static_cast<double>(rows.size(0));
  }

  at::Tensor sums = at::zeros({1}, at::kDouble);
  double count = 0;
};

using Watcher = std::function<void(Site, const StaticCall*, const at::Tensor&)>;

void watch_sites(const Model& model, const Samples& data, const Context& context, const Watcher& see) {
  const auto place_probes = [&](graph::Graph& graph, const graph::PlaceProbe& place) {
    const auto all = graph::nodes(graph);
    for (std::size_t position = 0; position < all.size(); ++position) {
      const auto call = match_static_call(all[position], model);
      const auto probe = [&](bool is_result) {
        return [&see, call, site = Site{position, is_result}](const at::Tensor& values) {
          if (values.scalar_type() == at::kFloat && values.numel() > 0) see(site, call ? &*call : nullptr, values);
        };
      };
      if (!call && !is_sum(all[position])) continue;
      graph::Value* result = activated(all[position]);
      if (call) place(call->node, call->node->input(call->input), probe(false));
      place(result->node()->next(), result, probe(true));
    }
  };
  for (std::int64_t index = 0; index < data.count; ++index) {
    context.progress("calibrating", index, data.count);
    graph::observe(model, data.at(index), place_probes);
  }
}

class Marker {
 public:
  Marker(graph::Graph& graph, const Calibration& calibration) : graph_(graph), calibration_(calibration) {
    // Found before any node is added, since LibTorch's analysis knows only the nodes that it has seen.
    const torch::jit::AliasDb aliases(graph.shared_from_this());
    for (graph::Node* node : graph::nodes(graph)) {
      for (graph::Value* value : node->outputs()) {
        if (value->type()->cast<c10::TensorType>() && aliases.hasWriters(value)) written_.insert(value);
      }
    }
  }

  void mark_layer(const StaticCall& call, std::size_t position) {
    graph::Value* input = call.node->input(call.input);
    if (!levels_of(input->node())) {
      const graph::Beside beside(call.node);
      call.node->replaceInput(call.input, insert_requantize(graph_, input, calibration_.levels.at({position, false})));
    }
    mark(activated(call.node), calibration_.levels.at({position, true}));
  }

  void mark_between(graph::Node* node, std::size_t position) {
    const auto levels_at = [&](std::size_t input) { return levels_of(node->input(input)->node()); };
    if (graph::aten_name(node) == "max_pool2d" && levels_at(0)) mark(node->output(), *levels_at(0));
    if (is_sum(node) && levels_at(0) && levels_at(1) && calibration_.levels.contains({position, true}))
      mark(activated(node), calibration_.levels.at({position, true}));
  }

 private:
  void mark(graph::Value* result, Levels levels) {
    const graph::Beside beside(result->node(), graph::Beside::Side::After);
    graph::Value* marked = insert_requantize(graph_, result, levels);
    // What is later changed in place no longer has these levels, and must not pass for having them.
    if (written_.contains(result)) marked = graph::insert(graph_, "aten::clone", {marked});
    result->replaceAllUsesAfterNodeWith(marked->node(), marked);
  }

  graph::Graph& graph_;
  const Calibration& calibration_;
  std::set<const graph::Value*> written_;
};

}  // namespace

Calibration calibrate(const Model& model, const Samples& data, const Ranging& ranging,
                      const std::map<std::string, Smoothing>& smoothing, const Context& context) {
  std::map<Site, Spread> spreads;
  std::map<std::string, Spread> smoothed;
  std::map<std::string, ChannelMean> means;
  const auto note = [&](void (Spread::*add)(const at::Tensor&), Site site, const StaticCall* call,
                        const at::Tensor& values) {
    (spreads[site].*add)(values);
    if (!call || site.is_result || !smoothing.contains(call->weight)) return;
    const auto& scale = smoothing.at(call->weight).input_scale;
    (smoothed[call->weight].*add)(scale.defined() ? values * scale : values);
  };
  watch_sites(model, data, context, [&](Site site, const StaticCall* call, const at::Tensor& values) {
    note(&Spread::widen, site, call, values);
    if (call && !site.is_result) means[call->weight].add(values, -1 - std::ssize(call->stride));
  });
  if (ranging.percentile) watch_sites(model, data, context, std::bind_front(note, &Spread::count));

  Calibration found;
  for (const auto& [site, spread] : spreads) {
    if (const auto levels = spread.levels(ranging)) found.levels[site] = *levels;
  }
  for (const auto& [weight, spread] : smoothed) {
    if (const auto levels = spread.levels(ranging)) found.smoothed_inputs[weight] = *levels;
  }
  for (const auto& [weight, mean] : means) found.input_means[weight] = mean.sums / mean.count;
  return found;
}

void requantize_around(Model& model, const std::set<std::string>& weights, const Calibration& calibration) {
  model.rewrite([source = model, weights, calibration](graph::Graph& graph) {
    const auto all = graph::nodes(graph);
    Marker marker(graph, calibration);
    for (std::size_t position = 0; position < all.size(); ++position) {
      const auto call = match_static_call(all[position], source);
      if (call && weights.contains(call->weight)) {
        marker.mark_layer(*call, position);
      } else {
        marker.mark_between(all[position], position);
      }
    }
  });
}

}  // namespace kiln::quantize
