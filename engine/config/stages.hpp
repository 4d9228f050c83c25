#pragma once

#include <set>
#include <string>
#include <vector>

#include "config/choices.hpp"
#include "config/options.hpp"
#include "config/plan.hpp"

namespace kiln {

/// Checks stages in the order in which they will run. Each target goes on from a copy.
class StageChecker {
 public:
  StageChecker(OptionReader& reader, const Inputs& inputs)
      : reader_(reader), pipeline_inputs_(inputs), inputs_(inputs) {}

  /// The enabled stages of a list. Those that are disabled are checked only for their options.
  std::vector<Step> read(const std::vector<const Setting*>& tables, bool is_list_enabled);

  /// The inputs of each enclosing stage that it or any of its copies has read, even if that is disabled.
  const std::vector<Inputs>& inputs_of_wrappers() const { return *inputs_of_wrappers_; }

 private:
  class StageReview;

  std::optional<Step> instantiate(const Setting& table);
  void review(const Setting& table, Step& step, const Extensions& extensions, bool has_valid_options);

  OptionReader& reader_;
  const Inputs& pipeline_inputs_;
  Inputs inputs_;
  std::shared_ptr<std::vector<Inputs>> inputs_of_wrappers_ = std::make_shared<std::vector<Inputs>>();
  std::set<std::string, std::less<>> provided_;
  /// What was made from the model, each with the stage that has changed the model since, if one has.
  std::map<std::string, std::string> derived_;
  std::optional<std::pair<EntryPoint, Span>> entry_;
  bool follows_unknown_stage_ = false;
};

/// The value of a stage's or target's `enabled`.
bool is_enabled(const Setting& table, OptionReader& reader);

/// Gives each step the entry point that the stages around it declare. Shared steps take the first target's.
/// Also tells each whether a later one publishes.
void place_steps(Plan& plan);

/// Reports each placed step whose threshold would judge a model only after it has been published.
void refuse_late_thresholds(const Plan& plan, Diagnostics& diagnostics);

}  // namespace kiln
