#pragma once

// How far an approximation has moved a model's results.

#include <limits>
#include <vector>

#include <kiln/stage/context.hpp>

namespace kiln {

/// The drift that may be published where a pipeline states no gate. docs/verification.md has the measurements.
inline constexpr double default_max_error = 0.25;

/// Set by a stage that holds the drift so far within a bound that the pipeline states.
inline constexpr Slot<bool> drift_is_bounded{"drift is bounded"};
/// Set by a gate that has a threshold on real data.
inline constexpr Slot<bool> is_gated_on_data{"is gated on data"};

/// Real inputs on which a stage has calibrated the model, which is then fit only for inputs like them.
struct CalibratedOn {
  std::uint64_t first_example = 0;  ///< The `id` at the time. It changes if the model comes to take other inputs.
  Example rows;
};
inline constexpr Slot<CalibratedOn> calibrated_on{"calibrated on"};

/// The rows that stand in for generated or captured examples, which may lie in any range. Null if there are none.
const Example* calibration_rows(const Context& context);

/// The calls on which drift is measured.
struct DriftSamples {
  /// Each must pass by itself.
  std::vector<Example> examples;
  /// Variations of the first, which count together. There are none of data that the pipeline gives.
  std::vector<Example> variations;
};

DriftSamples drift_samples(const Context& context);

/// An example with its values mixed anew, in a way that the seed chooses. Nothing if it has none to mix.
std::optional<Example> variation_of(const Example& example, std::uint64_t seed);

/// As `measure`, but where a class has changed, an offset that the logits share hides nothing, and the outputs of a
/// threshold or an `argmax` are judged by what went into it. It may stop early once the error is above `enough`.
Distance drift_between(const Model& model, const Model& reference, const DriftSamples& samples,
                       double enough = std::numeric_limits<double>::infinity());

/// Whether a value is text, integers or only whole numbers, as the outcome of a decision is.
bool is_discrete(const c10::IValue& leaf);

/// The model that returns a list of what goes into its last thresholds, `argmax`es and the like, in place of its
/// outputs.
Model before_decisions(Model model);

}  // namespace kiln
