// The built-in metrics, as scikit-learn defines them.
#include <format>

#include "bounded.hpp"
#include "classes.hpp"

namespace kiln::evaluate {
namespace {

using Counts = Confusion::Counts;

/// The mean of a figure for each element or row.
class Mean : public BoundedMetric {
 public:
  void add(const at::Tensor& outputs, const at::Tensor& targets) final {
    const auto figures = each(outputs, targets).to(at::kDouble);
    sum_ += figures.sum().item<double>();
    count_ += static_cast<double>(figures.numel());
  }
  double value() const final { return sum_ / count_; }

 private:
  virtual at::Tensor each(const at::Tensor& outputs, const at::Tensor& targets) const = 0;

  double sum_ = 0;
  double count_ = 0;
};

class TopFive final : public Mean {
  at::Tensor each(const at::Tensor& outputs, const at::Tensor& targets) const override {
    const Labelled batch(outputs, targets);
    if (batch.scores.size(1) <= 5) throw Error("\"top5\" needs scores for more than five classes", "use \"accuracy\"");
    const auto is_among_best = std::get<1>(batch.scores.topk(5, 1)).eq(batch.labels.unsqueeze(1)).any(1);
    return is_among_best & ~batch.scores.isnan().any(1);
  }
};

class SquaredError final : public Mean {
  bool is_higher_better() const override { return false; }
  ScoreRange range() const override { return {.lowest = 0}; }
  at::Tensor each(const at::Tensor& outputs, const at::Tensor& targets) const override {
    if (outputs.squeeze().sizes() != targets.squeeze().sizes())
      throw Error(std::format("outputs of {} do not go with labels of {}", describe(outputs), describe(targets)));
    return (outputs.squeeze().to(at::kDouble) - targets.squeeze().to(at::kDouble)).square();
  }
};

class Cosine final : public Mean {
  ScoreRange range() const override { return {-1, 1}; }
  bool needs_labels() const override { return false; }
  at::Tensor each(const at::Tensor& outputs, const at::Tensor& targets) const override {
    const auto rows = [](const at::Tensor& tensor) { return tensor.reshape({tensor.size(0), -1}).to(at::kDouble); };
    return at::cosine_similarity(rows(outputs), rows(targets), 1, 1e-30);
  }
};

/// The share of predictions that are the reference's. Classes are along the second dimension of an image, else the
/// last.
class Agreement final : public Mean {
  bool needs_labels() const override { return false; }
  at::Tensor each(const at::Tensor& outputs, const at::Tensor& targets) const override {
    if (!outputs.is_floating_point()) return outputs == targets;
    const std::int64_t classes = outputs.dim() > 3 ? 1 : -1;
    if (outputs.dim() < 2 || outputs.size(classes) < 2)
      throw Error("\"agreement\" needs classes, or a score for each", "use \"cosine\", or a metric with labels");
    return (outputs.argmax(classes) == targets.argmax(classes)) & ~outputs.isnan().any(classes);
  }
};

class ByClass : public BoundedMetric {
 public:
  void add(const at::Tensor& outputs, const at::Tensor& targets) final { confusion_.add({outputs, targets}); }

 protected:
  double sum_over_classes(double (*figure)(const Counts&)) const {
    double sum = 0;
    for (const auto& [label, counts] : confusion_.classes()) sum += figure(counts);
    return sum;
  }
  double mean_over_classes(double (*figure)(const Counts&)) const {
    return sum_over_classes(figure) / static_cast<double>(confusion_.classes().size());
  }

 private:
  Confusion confusion_;
};

class Accuracy final : public ByClass {
  double value() const override {
    return sum_over_classes([](const Counts& of) { return of.hits; }) /
           sum_over_classes([](const Counts& of) { return of.labelled; });
  }
};

class MacroF1 final : public ByClass {
  double value() const override {
    return mean_over_classes([](const Counts& of) { return 2 * of.hits / (of.labelled + of.predicted); });
  }
};

class MeanIou final : public ByClass {
  double value() const override {
    return mean_over_classes([](const Counts& of) { return of.hits / (of.labelled + of.predicted - of.hits); });
  }
};

}  // namespace

KILN_METRIC(Accuracy, "accuracy")
KILN_METRIC(TopFive, "top5")
KILN_METRIC(MacroF1, "f1")
KILN_METRIC(MeanIou, "miou")
KILN_METRIC(SquaredError, "mse")
KILN_METRIC(Agreement, "agreement")
KILN_METRIC(Cosine, "cosine")

}  // namespace kiln::evaluate
