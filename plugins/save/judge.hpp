#pragma once

// Everything that a written artifact must pass before it is published.

#include <kiln/kiln.hpp>

#include "gates.hpp"
#include "generating.hpp"
#include "proof.hpp"

namespace kiln::save {

/// Verifies one entry point of an artifact, and then holds its model to the gates. What is measured goes in `result`,
/// which keeps the worst of several entry points.
void judge_artifact(const Candidate& candidate, const Bounds& bounds, KnownGraph& graph, Generating& generating,
                    event::ArtifactPublished& result);

/// Runs checks, and adds their figures to the stage's metrics and to `result`.
void run_checks(const std::vector<Check>& checks, const Candidate& candidate, event::ArtifactPublished& result);

}  // namespace kiln::save
