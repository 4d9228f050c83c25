#include <algorithm>
#include <span>

#include <ATen/ATen.h>

#include <kiln/data/drift.hpp>
#include <kiln/data/generation.hpp>
#include <kiln/data/selection.hpp>

#include "data/magnitudes.hpp"

namespace kiln {
namespace {

bool is_dense_tensor(const c10::IValue& leaf) {
  return leaf.isTensor() && leaf.toTensor().layout() == at::kStrided && !leaf.toTensor().is_nested() &&
         !leaf.toTensor().is_quantized();
}

bool are_comparable_floats(const c10::IValue& a, const c10::IValue& b) {
  return is_dense_tensor(a) && is_dense_tensor(b) && a.toTensor().is_floating_point() &&
         b.toTensor().is_floating_point() && a.toTensor().sizes() == b.toTensor().sizes();
}

/// The squares of one output and of its difference, summed over several calls.
class Sums {
 public:
  void add(const at::Tensor& actual, const at::Tensor& expected) {
    auto wanted = expected.to(at::kDouble).nan_to_num(0, 0, 0);
    auto got = actual.to(at::kDouble).nan_to_num(0, 0, 0);
    const auto all = Squares::of(got, wanted);
    whole_ += all;
    const auto dwarfed = dwarfed_places(wanted);
    if (dwarfed) {
      wanted = wanted * *dwarfed;
      got = got * *dwarfed;
    }
    plain_ += dwarfed ? Squares::of(got, wanted) : all;
    if (wanted.dim() < 2 || wanted.numel() == 0) return;
    const auto classes = wanted.dim() >= 4 ? 1 : -1;
    if (wanted.size(classes) < 2) return;
    const auto centred = [&](const at::Tensor& values) {
      if (!dwarfed) return values - values.mean(classes, /*keepdim=*/true);
      const auto counts = dwarfed->sum(classes, /*keepdim=*/true).clamp_min(1);
      return (values - values.sum(classes, /*keepdim=*/true) / counts) * *dwarfed;
    };
    const auto got_centred = centred(got);
    const auto wanted_centred = centred(wanted);
    centred_ += Squares::of(got_centred, wanted_centred);
    const auto fits = [&](at::ScalarType dtype) { return got.to(dtype).to(at::kDouble).equal(got); };
    is_half_ = is_half_ && (fits(at::kHalf) || fits(at::kBFloat16));
    has_other_class_ = has_other_class_ || !got_centred.argmax(classes).equal(wanted_centred.argmax(classes));
  }

  /// For an output that is sparse, complex or nested.
  void note(double error) { worst_noted_ = std::max(worst_noted_, error); }

  double error(bool is_quantized) const {
    // Where all the values of a row are alike but for rounding, it has no class.
    const double rounding = is_half_ && !is_quantized ? 2e-3 : 1e-6;
    const bool has_classes = centred_.scale > rounding * rounding * plain_.scale;
    const bool is_mostly_offset = centred_.scale < plain_.scale / 4;
    const bool hides_change = has_classes && is_mostly_offset && has_other_class_;
    return std::max({worst_noted_, whole_.error(), plain_.error(), hides_change ? centred_.error() : 0});
  }

 private:
  struct Squares {
    double difference = 0;
    double scale = 0;

    static Squares of(const at::Tensor& got, const at::Tensor& wanted) {
      return {(got - wanted).square().sum().item<double>(), wanted.square().sum().item<double>()};
    }
    void operator+=(const Squares& other) {
      difference += other.difference;
      scale += other.scale;
    }
    double error() const { return std::sqrt(difference / (scale > 0 ? scale : 1)); }
  };

  Squares whole_;
  Squares plain_;  ///< Without any values that dwarf the rest.
  Squares centred_;
  bool has_other_class_ = false;
  bool is_half_ = true;  ///< Whether its values fit 16 bits, as after `amp-init`, whatever its type.
  double worst_noted_ = 0;
};

class Comparison {
 public:
  Comparison(const Model& model, const Model& reference) : model_(model), reference_(reference) {}

  /// One distance for some calls together.
  Distance over(std::span<const Example> examples) {
    std::map<std::string, Sums> sums;
    Distance total;
    double agreements = 0;
    for (const auto& example : examples) {
      const auto distance = add(example, sums);
      if (!distance.mismatch.empty()) return distance;
      agreements += distance.agreement.value_or(1);
      if (distance.agreement) total.agreement = 1;
    }
    if (total.agreement) total.agreement = agreements / static_cast<double>(examples.size());
    const bool is_quantized =
        std::ranges::any_of(model_.weights(), [](const Weight& each) { return each.encoded.has_value(); });
    for (const auto& [name, sum] : sums) total.include({sum.error(is_quantized), name});
    return total;
  }

 private:
  Distance add(const Example& example, std::map<std::string, Sums>& sums) {
    const auto got = what_a_server_reads(example, model_.run(example));
    const auto wanted = what_a_server_reads(example, reference_.run(example));
    auto distance = measure(got, wanted);
    const auto is_decided = [](const auto& leaf) { return is_discrete(leaf.second); };
    // A threshold may also choose how many results there are.
    const bool has_other_sizes = !std::ranges::equal(got, wanted, [](const auto& a, const auto& b) {
      return !is_dense_tensor(a.second) || !is_dense_tensor(b.second) ||
             a.second.toTensor().sizes() == b.second.toTensor().sizes();
    });
    const bool knows_causes = (has_other_sizes || std::ranges::any_of(wanted, is_decided)) && add_causes(example, sums);
    if (has_other_sizes) return knows_causes ? Distance{.agreement = 0} : distance;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (knows_causes && is_decided(wanted[i])) continue;
      if (are_comparable_floats(got[i].second, wanted[i].second)) {
        sums[wanted[i].first].add(got[i].second.toTensor(), wanted[i].second.toTensor());
      } else {
        sums[wanted[i].first].note(measure(got[i].second, wanted[i].second).error);
      }
    }
    return distance;
  }

  /// Returns whether any floating-point values go into the decisions.
  bool add_causes(const Example& example, std::map<std::string, Sums>& sums) {
    if (!undecided_) undecided_.emplace(before_decisions(model_), before_decisions(reference_));
    const auto got = flatten(undecided_->first.run(example));
    const auto wanted = flatten(undecided_->second.run(example));
    bool has_any = false;
    for (std::size_t i = 0; got.size() == wanted.size() && i < got.size(); ++i) {
      if (!are_comparable_floats(got[i].second, wanted[i].second)) continue;
      sums["the input of decision " + std::to_string(i)].add(got[i].second.toTensor(), wanted[i].second.toTensor());
      has_any = true;
    }
    return has_any;
  }

  const Model& model_;
  const Model& reference_;
  std::optional<std::pair<Model, Model>> undecided_;
};

/// Rows have no counterpart unless the reference selects the same ones.
Distance drift_of_detector(const Model& model, const Model& reference, const DriftSamples& samples, double enough) {
  Distance worst;
  for (const auto& example : samples.examples) {
    if (worst.error > enough) break;
    worst.include(measure_following(transcript_of(model, example), reference, example, Closeness::Overall));
  }
  return worst;
}

}  // namespace

Distance drift_between(const Model& model, const Model& reference, const DriftSamples& samples, double enough) {
  if (!samples.examples.empty() && selection_in(reference, samples.examples.front().entry) == Selection::Rows)
    return drift_of_detector(model, reference, samples, enough);
  Comparison comparison(model, reference);
  Distance worst;
  for (const auto& example : samples.examples) worst.include(comparison.over({&example, 1}));
  if (worst.error <= enough) worst.include(comparison.over(samples.variations));
  return worst;
}

}  // namespace kiln
