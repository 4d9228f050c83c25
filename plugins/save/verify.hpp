#pragma once

#include <optional>

#include <kiln/kiln.hpp>

namespace kiln::save {

struct Bounds {
  double tolerance = 1e-4;
  std::optional<double> max_error;
  std::optional<double> min_agreement;
};

/// Compares an artifact's outputs with those of the last state that was meant to change them. Returns the error.
double verify_outputs(const Context& context, const Artifact& artifact, double tolerance);

/// Compares an artifact's weights with the model's, bit for bit.
void verify_weights(const Context& context, const Artifact& artifact);

/// Names any stage that moved the outputs though it declared that it preserves them.
void verify_history(const Context& context, double tolerance);

/// Measures how far the model has drifted from the reference, and applies the gates.
Distance gate_drift(const Context& context, const Bounds& bounds);

/// Warns of what is consistent but probably not wanted: outputs that are random, constant or not finite.
void warn_of_odd_outputs(const Context& context);

}  // namespace kiln::save
