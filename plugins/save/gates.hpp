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

/// Applies the gates to the drift from the reference.
void gate_drift(const Context& context, const Distance& drift, const Bounds& bounds);

/// Warns of what is consistent but probably not wanted: outputs that are random, constant or not finite.
void warn_of_odd_outputs(const Context& context);

}  // namespace kiln::save
