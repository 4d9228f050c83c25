#pragma once

#include <optional>

#include <kiln/kiln.hpp>

#include "generating.hpp"

namespace kiln::save {

struct Verdict {
  /// From the model. Nothing if it is random and the runtime draws other numbers, so that only structure was checked.
  std::optional<Distance> distance;
  /// From the reference: the artifact's own where its runtime rounds differently, and otherwise the model's.
  Distance drift;
};

/// The model as it was left by the last stage that was meant to change its outputs.
const Model& intended_model(const Context& context);

/// Has that model compute, and remember, what it will be compared on. Its weights can then leave memory before the
/// artifact's come in.
void run_ahead(const Context& context);

/// Compares an artifact's outputs with that model's.
Verdict verify_outputs(const Candidate& candidate, double tolerance, Generating& generating);

/// Compares an artifact's weights with the model's, bit for bit.
void verify_weights(const Context& context, const Artifact& artifact);

/// Names any stage that moved the outputs though it declared that it preserves them.
void verify_history(const Context& context, double tolerance);

}  // namespace kiln::save
