#pragma once

#include <kiln/events.hpp>

#include "config/plan.hpp"

namespace kiln {

/// Runs the shared stages, then each target on its own copy of the context. A failure ends only its own target, and
/// goes to the observer. `threads` is zero for LibTorch's default.
void run_plan(const Plan& plan, Observer& observer, int threads = 0);

}  // namespace kiln
