#pragma once

#include <functional>
#include <list>
#include <optional>

#include <kiln/staging.hpp>

#include "runner/run_context.hpp"

namespace kiln {

/// Keeps other runs from the files that the plan writes. Throws, with the status TryLater, if one has any of them.
std::list<Staging> lock_outputs(const Plan& plan, Observer& observer);

using TargetDone = std::function<void(const std::string& target, const RunContext&)>;

/// Runs the shared stages, then each target on its own copy of the context. A failure ends only its own target. Each
/// goes to the observer, and the first is returned too.
std::optional<event::Failed> run_plan(const Plan& plan, Observer& observer, const TargetDone& on_done,
                                      const Memory& memory = {});

}  // namespace kiln
