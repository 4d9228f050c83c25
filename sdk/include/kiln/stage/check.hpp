#pragma once

// Conditions that a stage places on whatever is published after it.

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <kiln/data/examples.hpp>
#include <kiln/stage/artifact.hpp>

namespace kiln {

class Context;

/// The published artifact that a new one would succeed, opened.
struct Predecessor {
  std::string name;
  std::function<c10::IValue(const Example&)> run;
};

/// What a check judges: the artifact that is about to be published, and the pipeline as it is at that point.
struct Candidate {
  const Context& context;
  /// Null if no stage publishes. The check is then run as it is added, on the model.
  const Artifact* artifact = nullptr;
  /// Whether the artifact can be run. If not, the model runs in its place.
  bool artifact_runs = false;
  /// Opens what the artifact would succeed. It gives nothing for a first export, and throws if that cannot be opened.
  /// It is empty if no stage publishes.
  std::function<std::optional<Predecessor>()> predecessor;

  /// The calls that have the dynamic axes of whichever runs.
  const Examples& examples() const;
  /// The outputs of whichever runs.
  c10::IValue run(const Example& example) const;
  /// The same call, to be repeated for timing.
  std::function<void()> prepare(const Example& example) const;
};

/// Each later `save` runs it before publishing. It throws to object.
struct Check {
  /// Figures by name, which go in the artifact's report.
  using Measures = std::vector<std::pair<std::string, double>>;

  /// A check that measures one call: `call`, or else the pipeline's entry point. It should object with a
  /// `VerificationError`. An artifact that does not serve that call is refused.
  explicit Check(std::function<Measures(const Candidate&)> measure, std::optional<EntryPoint> call = std::nullopt)
      : run(std::move(measure)), entry(std::move(call)) {}
  /// A check of the reopened file alone. Whatever it throws is reported under its name.
  Check(std::string name, std::function<void(const Artifact&)> inspect);

  std::function<Measures(const Candidate&)> run;
  std::optional<EntryPoint> entry;
  bool suits_any_call = false;  ///< True for a check of the file alone.
};

}  // namespace kiln
