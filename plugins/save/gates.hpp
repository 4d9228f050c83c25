#pragma once

// Whether a model that was written correctly is also one that the user would want.

#include <optional>

#include <kiln/kiln.hpp>

namespace kiln::save {

struct Bounds {
  double tolerance = default_tolerance;
  std::optional<double> max_error;
  std::optional<double> min_agreement;
};

/// Those of the bounds that the outputs of the context's entry point can be held to.
Bounds applicable(Bounds bounds, const Context& context);

/// Whether the pipeline says how far the model may drift, here or in an earlier stage.
bool is_gate_stated(const Context& context, const Bounds& bounds);

/// Applies the stated gates, or else the default, to the drift from the reference.
void gate_drift(const Context& context, const Distance& drift, const Bounds& bounds);

}  // namespace kiln::save
