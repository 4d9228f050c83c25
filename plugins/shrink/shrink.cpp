#include <algorithm>
#include <format>
#include <map>
#include <set>

#include <kiln/compression.hpp>
#include <kiln/graph/kernels.hpp>
#include <kiln/kiln.hpp>
#include <kiln/model/reparametrization.hpp>

#include "needs.hpp"

namespace kiln::shrink {
namespace {

Model prepared(const Context& context) {
  if (context.model().mode() == Mode::Train)
    throw Error("`shrink` is for a model in eval mode", "put a `set-mode` stage before it");
  auto model = context.model();
  auto masks = captured_reparametrizations(model);
  std::erase_if(masks, [](const auto& captured) { return captured.kind != Reparametrization::Kind::Mask; });
  absorb(model, masks);
  model = context.specialised(model);
  graph::expose_kernels(model);
  return model;
}

void report_removed(const ChannelMap& map, const std::vector<bool>& kept, const Context& context) {
  Literal::Table removed;
  std::set<std::string> seen;
  std::int64_t total = 0;
  for (const auto& layer : map.layers) {
    const auto count = std::ranges::count_if(layer.outputs, [&](std::size_t channel) { return !kept[channel]; });
    if (count == 0 || !seen.insert(layer.weight).second) continue;
    removed.emplace_back(layer.weight, Literal{count});
    total += count;
  }
  context.metric("removed_channels", {removed});
  context.info(total > 0 ? std::format("removed {} from {}", count_of(total, "output channel"),
                                       count_of(removed.size(), "layer"))
                         : "no channel can be removed; `prune` with `coupled = true` makes some that can");
}

void report_left(const ChannelMap& map, const Names& reasons, const Context& context) {
  auto is_pruned = pruned_somewhere(map);
  std::map<std::pair<std::string, std::string>, std::size_t>
      counts;  // By the first layer that has them, and the reason.
  for (const auto side : {&ChannelMap::Layer::outputs, &ChannelMap::Layer::inputs}) {
    for (const auto& layer : map.layers) {
      for (const auto channel : layer.*side) {
        if (is_pruned[channel] && !reasons[channel].empty()) ++counts[{layer.weight, reasons[channel]}];
        is_pruned[channel] = false;
      }
    }
  }
  Literal::List left;
  for (const auto& [key, count] : counts) {
    const auto& [weight, reason] = key;
    context.info(std::format("left {} of `{}`, as {}", count_of(count, "pruned channel"), weight, reason));
    left.push_back(
        {Literal::Table{{"weight", {weight}}, {"channels", {static_cast<std::int64_t>(count)}}, {"reason", {reason}}}});
  }
  context.metric("left_channels", {left});
}

class Shrink final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Remove the channels that are dead or unread, which makes a pruned model smaller and faster.")
        .needs("model")
        .provides("smaller layers")
        .refuses("quantized weights", "`shrink` cannot cut quantized weights", "put it before the stage that quantizes")
        .refuses("mixed precision", "`shrink` cannot follow channels through the casts of `amp-init`",
                 "put it before that stage");
  }

  void run(Context& context) override {
    context.progress("following the channels");
    const auto map = map_channels(prepared(context), context.examples().all().front());
    const auto reasons = reasons_to_keep(map);
    std::vector<bool> kept;
    for (const auto& reason : reasons) kept.push_back(!reason.empty());
    report_removed(map, kept, context);
    report_left(map, reasons, context);
    set_compressed(context, with_only(kept, map), {});
  }
};

}  // namespace

KILN_PLUGIN(Shrink, "shrink")

}  // namespace kiln::shrink
