#include <algorithm>
#include <set>

#include <kiln/data/generation.hpp>
#include <kiln/graph/kernels.hpp>
#include <kiln/kiln.hpp>
#include <kiln/support/streaming.hpp>

#include "blocks/widths.hpp"
#include "quantizer.hpp"

namespace kiln::quantize {
namespace {

/// A convolution has no kernel that asks for a size, and 8 bits do well with one block for each filter.
Blocks blocks_for(const Usage& usage, const Weight& weight, Blocks blocks) {
  blocks.output_axis = usage.output_axis;
  if (weight.value.dim() > 2 && blocks.bits == 8) blocks.size = weight.value[0].numel();
  return blocks;
}

/// The sum of the outer products of a layer's inputs.
struct Moments {
  void add(const at::Tensor& inputs) {
    if (!sums.defined()) sums = at::zeros({inputs.size(1), inputs.size(1)});
    sums.addmm_(inputs.t(), inputs);
    rows += static_cast<double>(inputs.size(0));
  }

  at::Tensor sums;
  double rows = 0;
};

/// Rounds each tensor once, however many layers have it, and however often it is asked for.
class BlockRounder {
 public:
  BlockRounder(Model model, std::vector<Usage> usages, const Blocks& blocks, Samples samples, const Context& context)
      : model_(std::move(model)),
        usages_(std::move(usages)),
        blocks_(blocks),
        samples_(std::move(samples)),
        context_(context) {}

  Model rounded(const std::vector<Usage>& chosen) {
    round_with_samples(chosen);
    std::map<std::string, Encoded> by_name;
    for (const auto& usage : chosen) {
      context_.progress("rounding", by_name.size(), chosen.size());
      if (!done_.contains(key_of(usage))) round(usage, nullptr);
      by_name[usage.weight] = done_.at(key_of(usage));
    }
    auto result = model_;
    for (const auto& [name, encoded] : by_name) {
      // A name that no method reads would keep a float copy in the file.
      result.edit(name, [&](Weight& tied) {
        if (tied.name == name || std::ranges::count(usages_, tied.name, &Usage::weight) == 0) tied.encoded = encoded;
      });
    }
    return result;
  }

  std::vector<Usage> one_for_each_tensor(std::vector<Usage> usages) const {
    std::set<Key> seen;
    std::erase_if(usages, [&](const Usage& usage) { return !seen.insert(key_of(usage)).second; });
    return usages;
  }

 private:
  using Key = std::pair<std::string, std::int64_t>;

  Key key_of(const Usage& usage) const { return {model_.weight(usage.weight).tie, usage.output_axis}; }

  /// Goes over the samples once for as many layers as there is room for the moments of.
  void round_with_samples(std::vector<Usage> usages) {
    constexpr std::int64_t room = std::int64_t{1} << 28U;
    std::erase_if(usages, [&](const Usage& usage) { return done_.contains(key_of(usage)); });
    if (samples_.count == 0 || usages.empty()) return;
    std::vector<Siblings> pending;
    std::int64_t taken = 0;
    for (const auto& group : siblings_among(usages, model_, context_.entry_point())) {
      const auto inputs = model_.weight(group.front().weight).value.size(1 - group.front().output_axis);
      pending.push_back(group);
      taken += inputs * inputs;
      if (taken < room) continue;
      round_together(std::exchange(pending, {}));
      taken = 0;
    }
    if (!pending.empty()) round_together(pending);
  }

  void round_together(const std::vector<Siblings>& groups) {
    auto moments = moments_of(groups);
    for (std::size_t index = 0; index < groups.size(); ++index) {
      context_.progress("rounding", index, groups.size());
      const auto own = std::exchange(moments[index], {});
      if (own.rows == 0 || !all_finite(own.sums)) continue;
      // With few rows for its width, most correlations are chance. A lookup sees a row's own error, which this raises.
      const auto scarcity = std::pow(2 * static_cast<double>(own.sums.size(0)) / own.rows, 2);
      const auto least_damping = is_table_and_head(groups[index].front(), usages_, model_) ? 1 : 0.05;
      const Compensation compensation(own.sums, std::max(scarcity, least_damping));
      for (const auto& usage : groups[index]) {
        if (!done_.contains(key_of(usage))) round(usage, &compensation);
      }
    }
  }

  std::vector<Moments> moments_of(const std::vector<Siblings>& groups) const {
    std::vector<Moments> moments(groups.size());
    for (std::int64_t index = 0; index < samples_.count; ++index) {
      context_.progress("calibrating", index, samples_.count);
      const auto call = samples_.at(index);
      const auto mask = argument_named(call, "attention_mask");
      watch_inputs(model_, call, groups, [&](std::size_t group, at::Tensor rows) {
        if (mask.defined() && mask.numel() == rows.size(0)) rows = rows.index({mask.flatten().ne(0)});
        moments[group].add(rows);
      });
    }
    return moments;
  }

  void round(const Usage& usage, const Compensation* compensation) {
    const Weight& weight = model_.weight(usage.weight);
    const auto blocks = blocks_for(usage, weight, blocks_);
    const auto encoding = std::make_shared<Blockwise>(blocks);
    const auto matrix = as_matrix(weight.masked_value().to(at::kFloat), usage.output_axis);
    const auto mask = weight.mask.defined() ? as_matrix(weight.mask, usage.output_axis) : at::Tensor();
    auto parts = encoding->parts_of(compensation ? compensation->rounded(matrix, mask, blocks.bits, blocks.size)
                                                 : rounded_plainly(matrix, blocks.bits, blocks.size));
    for (auto& [name, part] : parts) part = set_aside(part);
    done_[key_of(usage)] = {encoding, parts};
    release_pages(weight.value);
  }

  Model model_;
  std::vector<Usage> usages_;
  Blocks blocks_;
  Samples samples_;
  const Context& context_;
  std::map<Key, Encoded> done_;
};

}  // namespace

Quantizer blockwise_quantizer(const Context& context, const Blocks& blocks, const WidthBudget& budget,
                              const Samples& samples) {
  auto model = context.model();
  graph::expose_kernels(model);
  auto usages = survey(model, context.entry_point(), Form::Blocks);
  for (auto& usage : usages) {
    const Weight& weight = model.weight(usage.weight);
    if (!usage.obstacle.empty()) continue;
    const auto own = blocks_for(usage, weight, blocks);
    const auto row_bytes = weight.value.nbytes() / weight.value.size(usage.output_axis);
    if (row_bytes <= own.size * own.bits / 8 + sizeof(float) + 1)
      usage.obstacle = "one block is larger than their rows";
    if (!all_finite(weight.value)) usage.obstacle = "they are not finite";
    release_pages(weight.value);
  }
  const auto rounder = std::make_shared<BlockRounder>(model, usages, blocks, samples, context);
  const auto apply = [model, rounder, budget, samples, &context](const std::vector<Usage>& chosen) {
    auto narrow = rounder->rounded(chosen);
    if (!budget.max_bits && !budget.max_error) return narrow;
    return widened_within(budget, model, narrow, rounder->one_for_each_tensor(chosen),
                          samples.count > 0 ? samples : varied_examples(context), context);
  };
  return {model, usages, apply};
}

}  // namespace kiln::quantize
