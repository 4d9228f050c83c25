#pragma once

#include <optional>

#include <kiln/kiln.hpp>

namespace kiln::save {

struct Bounds {
  double tolerance = 1e-4;
  std::optional<double> max_error;
  std::optional<double> min_agreement;
};

struct Verdict {
  /// From the model. Nothing if it is random and the runtime draws other numbers, so that only structure was checked.
  std::optional<Distance> distance;
  /// From the reference: the artifact's own where its runtime rounds differently, and otherwise the model's.
  Distance drift;
};

/// Compares an artifact's outputs with those of the last state that was meant to change them.
Verdict verify_outputs(const Context& context, const Artifact& artifact, double tolerance);

/// Compares an artifact's weights with the model's, bit for bit.
void verify_weights(const Context& context, const Artifact& artifact);

/// Names any stage that moved the outputs though it declared that it preserves them.
void verify_history(const Context& context, double tolerance);

/// Applies the gates to the drift from the reference.
void gate_drift(const Context& context, const Distance& drift, const Bounds& bounds);

/// Warns of what is consistent but probably not wanted: outputs that are random, constant or not finite.
void warn_of_odd_outputs(const Context& context);

}  // namespace kiln::save
