#include "budget.hpp"

#include <algorithm>
#include <format>

#include <kiln/kiln.hpp>

namespace kiln::quantize {
namespace {

class BudgetSearch {
 public:
  BudgetSearch(const Quantizer& quantizer, const std::vector<Usage>& candidates, const DriftSamples& samples,
               const Context& context)
      : quantizer_(quantizer), candidates_(candidates), samples_(samples), context_(context) {}

  /// The error that each layer adds when it alone is quantized, most harmful first.
  std::vector<std::pair<std::string, double>> sensitivities() const {
    std::map<std::string, std::vector<Usage>> by_layer;
    for (const auto& usage : candidates_) by_layer[label_of(usage.weight)].push_back(usage);
    std::vector<std::pair<std::string, double>> errors;
    for (const auto& [layer, usages] : by_layer) {
      context_.progress("measuring sensitivity", errors.size(), by_layer.size());
      errors.emplace_back(layer, drift_between(quantizer_.apply(usages), quantizer_.model, {samples_.examples}).error);
    }
    std::ranges::stable_sort(errors, std::greater(), [](const auto& entry) { return entry.second; });
    return errors;
  }

  /// As `exclude` would leave them, so that a pinned list gives the same model.
  std::vector<Usage> without(const Names& layers) const {
    auto rest = candidates_;
    std::erase_if(rest, [&](const Usage& usage) { return is_within_any(usage.weight, layers); });
    return rest;
  }

  /// Above the budget, it may be an underestimate.
  double drift_without(const Names& layers, double budget) const {
    context_.progress(std::format("trying {} in float", count_of(layers.size(), "layer")));
    return drift_between(quantizer_.apply(without(layers)), context_.reference(), samples_, budget).error;
  }

 private:
  const Quantizer& quantizer_;
  const std::vector<Usage>& candidates_;
  const DriftSamples& samples_;
  const Context& context_;
};

}  // namespace

std::vector<Usage> within_budget(const Quantizer& quantizer, const std::vector<Usage>& candidates, double budget,
                                 const DriftSamples& samples, const Names& already_excluded, const Context& context) {
  const BudgetSearch search(quantizer, candidates, samples, context);
  const auto ranked = search.sensitivities();
  Literal::Table figures;
  for (const auto& [layer, error] : ranked) figures.emplace_back(layer, Literal{error});
  context.metric("sensitivity", {figures});

  // Errors can cancel, so the drift need not fall with each layer, and no bisection would find the shortest list.
  Names left;
  double drift = search.drift_without(left, budget);
  while (drift > budget && left.size() + 1 < ranked.size()) {
    left.push_back(ranked[left.size()].first);
    drift = search.drift_without(left, budget);
  }
  if (drift > budget || search.without(left).empty()) {
    throw VerificationError(std::format("`max_error` is {:g}, but the drift is {:.3g} with only `{}` quantized", budget,
                                        drift, ranked.back().first),
                            "raise `max_error`, or remove the stage");
  }
  for (const auto& layer : Names(left.rbegin(), left.rend())) {
    auto fewer = left;
    std::erase(fewer, layer);
    if (search.drift_without(fewer, budget) <= budget) left = fewer;
  }

  Literal::List pinned;
  for (const auto& entry : already_excluded) pinned.push_back({entry});
  for (const auto& layer : left) pinned.push_back({layer});
  context.metric("exclude", {pinned});
  context.info(
      std::format("`max_error` is met with {} of {} in float; to pin that, write in its place:\n    exclude = {}",
                  left.size(), count_of(ranked.size(), "layer"), to_string({pinned})));
  return search.without(left);
}

}  // namespace kiln::quantize
