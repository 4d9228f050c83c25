#pragma once

#include <optional>
#include <span>

#include <kiln/kiln.hpp>

#include "generating.hpp"

namespace kiln::save {

struct Verdict {
  /// From the model. Nothing if it is random and the runtime draws other numbers, so that only structure was checked.
  std::optional<Distance> distance;
  /// From the reference: the artifact's own where its runtime rounds differently, and otherwise the model's.
  Distance drift;
  /// Whether other weights may build on it: nothing was excused or left out, and no rows were selected.
  bool is_plain = false;
};

/// How much is compared.
enum class Proof : std::uint8_t { Full, OfKnownGraph };

/// Runs of states that must all compute what the first does.
std::vector<std::span<const State>> stretches(const std::vector<State>& history);

/// The model as it was left by the last stage that was meant to change its outputs.
const Model& intended_model(const Context& context);

/// Has that model compute, and remember, what it will be compared on. Its weights can then leave memory before the
/// artifact's come in.
void run_ahead(const Context& context);

/// Compares an artifact's outputs with that model's.
Verdict verify_outputs(const Candidate& candidate, double tolerance, Proof proof, Generating& generating);

/// Compares an artifact's weights with the model's, bit for bit.
void verify_weights(const Context& context, const Artifact& artifact);

/// Names any stage that moved the outputs though it declared that it preserves them.
void verify_history(const Context& context, double tolerance);

}  // namespace kiln::save
