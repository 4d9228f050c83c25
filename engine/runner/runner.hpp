#pragma once

#include <functional>
#include <optional>

#include <kiln/context.hpp>

#include "config/plan.hpp"

namespace kiln {

using TargetDone = std::function<void(const std::string& target, const Context&)>;

/// Runs the shared stages, then each target on its own copy of the context. A failure ends only its own target. Each
/// goes to the observer, and the first is returned too.
std::optional<event::Failed> run_plan(const Plan& plan, Observer& observer, const TargetDone& on_done = {});

}  // namespace kiln
