#include "judge.hpp"

#include <algorithm>
#include <format>

#include "health.hpp"
#include "verify.hpp"

namespace kiln::save {
namespace {

/// A file of weights needs no inputs, so it is no error if those of the model file do not work.
bool can_run(const Context& context) {
  try {
    return !context.examples().all().empty();
  } catch (const Error&) {
    return false;
  }
}

double* find_measure(event::ArtifactPublished& result, const std::string& name) {
  const auto found = std::ranges::find(result.measures, name, &Check::Measures::value_type::first);
  return found == result.measures.end() ? nullptr : &found->second;
}

void keep_worst(event::ArtifactPublished& result, const std::string& name, double value) {
  if (double* kept = find_measure(result, name)) {
    *kept = name == "agreement" ? std::min(*kept, value) : std::max(*kept, value);
  } else {
    result.measures.emplace_back(name, value);
  }
}

/// Returns the drift from the reference.
Distance judge_outputs(const Candidate& candidate, double tolerance, KnownGraph& graph, Generating& generating,
                       event::ArtifactPublished& result) {
  const Context& context = candidate.context;
  const auto proof = graph.holds(*candidate.artifact) ? Proof::OfKnownGraph : Proof::Full;
  Verdict verdict;
  try {
    verdict = verify_outputs(candidate, tolerance, proof, generating);
  } catch (const VerificationError&) {
    graph.note_failure();
    throw;
  }
  if (verdict.is_plain) graph.note_proof();
  if (proof == Proof::OfKnownGraph) result.proof = "known graph";
  if (verdict.distance) {
    keep_worst(result, "error", verdict.distance->error);
    if (result.verified == "no") result.verified = "outputs";
  } else {
    result.verified = "structure";
    context.warn(
        "the model is random, and the file's runtime draws other numbers, so they were compared over several draws");
  }
  auto drift = verdict.drift;
  drift.include(context.drift());
  const Model& model = intended_model(context);
  if (model.chosen_mode() != Mode::Train && model.is_random(context.examples().all().front()))
    context.warn("the model is still random in eval mode");
  return drift;
}

}  // namespace

void judge_artifact(const Candidate& candidate, const Bounds& bounds, KnownGraph& graph, Generating& generating,
                    event::ArtifactPublished& result) {
  const auto& [context, artifact, runs, predecessor] = candidate;
  result.verified_on = artifact->runtime();
  result.proof = "full";
  Distance drift;
  if (runs) {
    drift = judge_outputs(candidate, bounds.tolerance, graph, generating, result);
  } else {
    verify_weights(context, *artifact);
    result.verified = "weights";
    keep_worst(result, "error", 0);
    if (!context.has_examples() && !bounds.max_error && !bounds.min_agreement) return;
    verify_history(context, bounds.tolerance);
    drift = context.drift();
  }
  const bool is_judged = runs || can_run(context);
  if (is_judged) require_healthy(context, context.reference());
  if (runs || (is_judged && context.is_approximate())) require_some_number(context);
  gate_drift(context, drift, bounds);
  if (is_judged && !is_gate_stated(context, bounds)) {
    if (context.is_approximate()) require_healthy(context, intended_model(context));
    require_each_output_alive(context, intended_model(context));
  }
  keep_worst(result, "drift", drift.error);
  if (drift.agreement) keep_worst(result, "agreement", *drift.agreement);
}

void run_checks(const std::vector<Check>& checks, const Candidate& candidate, event::ArtifactPublished& result) {
  for (const auto& check : checks) {
    for (const auto& [name, value] : check.run(candidate)) {
      // A second figure of one name, as from the same metric on other data, gets a number.
      auto unique = name;
      for (int count = 2; find_measure(result, unique); ++count) unique = std::format("{}_{}", name, count);
      candidate.context.metric(unique, {value});
      result.measures.emplace_back(unique, value);
    }
  }
}

}  // namespace kiln::save
