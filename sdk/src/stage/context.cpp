#include <algorithm>
#include <format>
#include <ranges>

#include <kiln/stage/context.hpp>

namespace kiln {
namespace {

/// The arguments that stay arguments: those that inputs give or, with no inputs, all that are not fixed.
Names open_arguments(const Context& context) {
  const Model& model = context.model();
  const EntryPoint& entry = context.entry_point();
  Names names;
  if (!model.is_specialised() && context.has_examples()) {
    for (const auto& [name, value] : context.examples().all().front().arguments) names.push_back(name);
    return names;
  }
  for (const auto& argument : model.signature(entry)) {
    if (model.is_specialised() || !find(entry.fixed_arguments, argument.name())) names.push_back(argument.name());
  }
  return names;
}

}  // namespace

bool Context::is_approximate() const { return std::ranges::count(history(), Effect::Approximates, &State::effect) > 0; }

void Context::release_memory() const {
  reference().release_memory();
  for (const auto& state : history()) state.model.release_memory();
}

Model Context::specialised(const Model& state) const { return state.specialised(entry_point(), open_arguments(*this)); }

Distance Context::drift() const {
  if (!is_approximate()) return {};
  const auto changed = std::ranges::find_if(history() | std::views::reverse,
                                            [](const State& state) { return state.effect != Effect::Preserves; });
  return drift_between(changed->model, reference(), drift_samples());
}

void Context::report_drift() const {
  progress("measuring drift");
  const auto drift = this->drift();
  metric("drift", {drift.error});
  if (drift.agreement) metric("agreement", {*drift.agreement});
  const auto agreement =
      drift.agreement ? std::format("; {:.4g}% of the integer outputs agree", 100 * *drift.agreement) : "";
  info(drift.mismatch.empty() ? std::format("drift from the reference: {:.3g}{}", drift.error, agreement)
                              : "drift from the reference: " + drift.mismatch);
}

}  // namespace kiln
