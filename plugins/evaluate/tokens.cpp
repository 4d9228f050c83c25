#include "tokens.hpp"

#include <cmath>
#include <format>

#include <kiln/data/generation.hpp>

namespace kiln::evaluate {
namespace {

class MeanOverTokens : public TokenMetric {
 public:
  void add(const at::Tensor& outputs, const at::Tensor& targets) final {
    constexpr std::int64_t rows_at_once = 64;  // In float64, a whole text would take gigabytes.
    for (std::int64_t first = 0; first < outputs.size(0); first += rows_at_once) {
      const auto own = outputs.slice(0, first, first + rows_at_once).log_softmax(1, at::kDouble);
      sum_ += total(own, targets.slice(0, first, first + rows_at_once)).item<double>();
    }
    count_ += static_cast<double>(outputs.size(0));
  }

 protected:
  double mean() const { return sum_ / count_; }

 private:
  virtual at::Tensor total(const at::Tensor& log_chances, const at::Tensor& targets) const = 0;

  double sum_ = 0;
  double count_ = 0;
};

class Perplexity final : public MeanOverTokens {
  ScoreRange range() const override { return {.lowest = 1}; }
  double value() const override { return std::exp(mean()); }
  at::Tensor total(const at::Tensor& log_chances, const at::Tensor& targets) const override {
    return -log_chances.gather(1, targets.unsqueeze(1)).sum();
  }
};

/// From the reference's distribution to the model's, in nats for each token.
class Divergence final : public MeanOverTokens {
  bool needs_labels() const override { return false; }
  ScoreRange range() const override { return {.lowest = 0}; }
  double value() const override { return mean(); }
  at::Tensor total(const at::Tensor& log_chances, const at::Tensor& targets) const override {
    const auto expected = targets.log_softmax(1, at::kDouble);
    return at::where(expected.isneginf(), 0, expected.exp() * (expected - log_chances)).sum();
  }
};

}  // namespace

void add_tokens(Metric& metric, const Example& call, const at::Tensor& logits, const at::Tensor& targets) {
  if (!metric.needs_labels() && logits.dim() == 2) return metric.add(logits, targets);  // Those of a classifier.
  auto ids = argument_named(call, "input_ids");
  if (!ids.defined() || logits.dim() != 3 || ids.size(1) != logits.size(1)) {
    throw Error(
        std::format("this metric needs logits for each of the `input_ids`, and the output is {}", describe(logits)),
        "choose another `output` or `metric`");
  }
  ids = ids.slice(0, 0, logits.size(0));
  const auto mask = argument_named(call, "attention_mask");
  const auto is_real =
      mask.defined() ? mask.slice(0, 0, ids.size(0)).slice(1, -ids.size(1)).ne(0) : at::ones_like(ids, at::kBool);
  if (!metric.needs_labels()) return metric.add(logits.index({is_real}), targets.index({is_real}));
  // As in transformers, a label stands at its own token, and a negative one does not count.
  const auto next = (targets.defined() && targets.sizes() == ids.sizes() ? targets : ids).slice(1, 1).to(at::kLong);
  const auto counts = is_real.slice(1, 0, -1) & is_real.slice(1, 1) & next.ge(0);
  metric.add(logits.slice(1, 0, -1).index({counts}), next.index({counts}));
}

KILN_METRIC(Perplexity, "perplexity")
KILN_METRIC(Divergence, "kl")

}  // namespace kiln::evaluate
