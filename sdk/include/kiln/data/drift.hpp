#pragma once

// How far an approximation has moved a model's results.

#include <limits>
#include <vector>

#include <kiln/data/outputs.hpp>
#include <kiln/model/model.hpp>

namespace kiln {

/// The drift that may be published where a pipeline states no gate. docs/verification.md has the measurements.
inline constexpr double default_max_error = 0.25;

/// The calls on which drift is measured. `Context::drift_samples` gives those of a pipeline.
struct DriftSamples {
  /// Each must pass by itself.
  std::vector<Example> examples;
  /// Variations of the first, which count together. There are none of data that the pipeline gives.
  std::vector<Example> variations;
};

/// An example with its values mixed anew, in a way that the seed chooses. Nothing if it has none to mix.
std::optional<Example> variation_of(const Example& example, std::uint64_t seed);

/// As many variations of `source` as it takes to have enough results, given how few the `first` example has. The model
/// accepts each of them.
std::vector<Example> variations_for(const Model& model, const Example& first, const Example& source,
                                    std::uint64_t seed);

/// As `measure`, but where a class has changed, an offset that the logits share hides nothing, and the outputs of a
/// threshold or an `argmax` are judged by what went into it. Detections are judged by `measure_following`. It may stop
/// early once the error is above `enough`.
Distance drift_between(const Model& model, const Model& reference, const DriftSamples& samples,
                       double enough = std::numeric_limits<double>::infinity());

/// Whether a value is text, integers or only whole numbers, as the outcome of a decision is.
bool is_discrete(const c10::IValue& leaf);

/// The model that returns a list of what goes into its last thresholds, `argmax`es and the like, in place of its
/// outputs.
Model before_decisions(Model model);

}  // namespace kiln
