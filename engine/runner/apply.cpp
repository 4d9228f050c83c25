// How running a stage moves the reference, the history and the examples on.
#include <algorithm>
#include <format>

#include <c10/util/ScopeExit.h>

#include <kiln/stage/slots.hpp>

#include "config/inputs.hpp"
#include "runner/run_context.hpp"
#include "runner/weight_watch.hpp"

namespace kiln {
namespace {

bool takes_same_arguments(const Context& larger, const Context& within) {
  return larger.model().has_entry_point(larger.entry_point()) && within.model().has_entry_point(within.entry_point()) &&
         std::ranges::equal(larger.model().signature(larger.entry_point()),
                            within.model().signature(within.entry_point()),
                            [](const auto& a, const auto& b) { return a.name() == b.name(); });
}

/// Whether a larger model brings inputs of its own, so that those of the model within no longer fit. It does not if it
/// only has a part's, for the same arguments.
bool records_new_inputs(const Context& larger, const Context& within) {
  const auto recorded = larger.model().recorded_inputs(larger.entry_point());
  return !recorded.empty() && !(recorded.front().is_inherited && takes_same_arguments(larger, within));
}

}  // namespace

void RunContext::apply(const Step& step) {
  require_sound_weights();
  if (!step.declaration->starts_entry_point()) require_entry_point(step.placement.entry);
  job_->shown.clear();
  run_watched(step);
  require_sound_weights();
  if (step.declaration->outdates_derived()) drop_outdated_slots(&step);
  if (!job_->shown.contains(step.use)) show_model(step);
  if (can_remember()) basis_ += basis_of_step();
  job_->sources.report_hashes();
}

void RunContext::require_sound_weights() const {
  if (job_->damage.empty()) return;
  throw Error(job_->damage + ", which the reference and every target share",
              "its plugin must compute a new tensor, and give that to `Model::set`");
}

void RunContext::run_watched(const Step& step) {
  // A stage that fails may have written too, and other targets go on after it.
  const auto note_damage = c10::make_scope_exit([&, watch = WeightWatch(model_)] {
    if (const auto name = watch.written())
      job_->damage = std::format("stage `{}` has written into `{}`", step.use, *name);
  });
  const Declaration& stage = *step.declaration;
  if (stage.provides_model()) {
    load(step);
  } else if (stage.is_enclosing()) {
    enclose(step);
  } else if (stage.effect() == Effect::Redefines) {
    redefine(step);
  } else if (stage.effect() == Effect::Approximates) {
    approximate(step);
  } else {
    preserve(step);
  }
}

void RunContext::load(const Step& step) {
  begin(step);
  put(drift_is_bounded, false);
  slots_.erase(architecture_file.name);
  step.stage->run(*this);
  if (const auto* file = find(architecture_file)) files()(*file);
  history_.clear();
  calls_ = std::make_shared<Calls>(Calls{job_->inputs});
  record(step, Effect::Redefines);
  reference_ = model_;
}

/// Every earlier state is enclosed too, so that all stay comparable on the new inputs.
void RunContext::enclose(const Step& step) {
  const RunContext before = *this;
  begin(step);
  step.stage->run(*this);

  const auto enclosed = [&](const Model& state) {
    if (state.is_same_state(before.model())) return model();
    return rerun(step, before.model().is_specialised() ? before.specialised(state) : state);
  };
  reference_ = is_approximate() ? enclosed(reference()) : model();
  if (const auto* captured = find(captured_model)) put(captured_model, enclosed(*captured));
  for (auto& state : history_) state.model = enclosed(state.model);
  history_.push_back({step.use, Effect::Redefines, model()});

  auto inputs = step.placement.inputs;
  if (!inputs) inputs = records_new_inputs(*this, before) ? Inputs() : calls_->inputs;
  inputs->axes = job_->inputs.axes;
  calls_ = std::make_shared<Calls>(Calls{*inputs});
  note_axes(before);

  // A stage that only adds to the outputs leaves the model calibrated for the same inputs.
  const bool keeps_inputs = !step.placement.inputs && has_examples() && !records_new_inputs(*this, before) &&
                            !model().recorded_inputs(entry_point()).empty();
  if (const Example* rows = keeps_inputs ? before.calibration_rows() : nullptr) {
    auto moved = *rows;
    moved.entry = entry_point();
    put(calibrated_on, CalibratedOn{examples().all().front().id, moved});
  }
}

void RunContext::note_axes(const RunContext& within) {
  auto specs = job_->inputs.specs;
  for (const RunContext* each : {&within, static_cast<const RunContext*>(this)}) {
    const Model& source = each->history_.front().model;
    if (!source.has_entry_point(each->entry_point())) continue;
    for (const auto& input : source.recorded_inputs(each->entry_point())) specs.push_back(input.spec);
  }
  auto& known = job_->known_axes;
  std::ranges::copy_if(axes_named_in(specs), std::back_inserter(known),
                       [&](const std::string& axis) { return std::ranges::count(known, axis) == 0; });
  if (--job_->wrappers_left > 0) return;
  for (const auto& [axis, spec] : job_->inputs.axes) {
    if (std::ranges::count(known, axis) > 0) continue;
    throw Error(std::format("[axes] sets `{}`, which neither the model nor its wrapper has", axis),
                known.empty() ? "name it in the `shape` of an input" : suggest(axis, known));
  }
}

/// After an approximation, the reference is another model, and is redefined too.
void RunContext::redefine(const Step& step) {
  begin(step);
  const auto redefined = is_approximate() ? std::optional(rerun(step, reference())) : std::nullopt;
  step.stage->run(*this);
  if (record(step, Effect::Redefines)) reference_ = redefined ? redefined : model_;
}

void RunContext::approximate(const Step& step) {
  begin(step);
  // The reference runs first, so that its weights need not be in memory beside those that replace them.
  if (has_examples() && !is_approximate()) {
    examples();
    release_memory();
  }
  put(drift_is_bounded, false);
  step.stage->run(*this);
  record(step, Effect::Approximates);
  if (has_examples()) report_drift();
}

void RunContext::preserve(const Step& step) {
  begin(step);
  step.stage->run(*this);
  if (!record(step, Effect::Preserves)) return;
  for (const auto& [name, slot] : slots_) {
    if (slot.derives_from_model && slot.filler != &step)
      warn(std::format("this stage does not change the `{0}` model, which was made before it; put it before `{0}`",
                       name));
  }
}

void RunContext::begin(const Step& step) {
  step_ = &step;
  placement_ = step.placement;
}

void RunContext::require_entry_point(const EntryPoint& entry) const {
  const EntryPoint* only = model_ ? model_->specialised_to() : nullptr;
  if (!only || *only == entry) return;
  throw Error(std::format("an earlier stage has already narrowed the model to `{}`, so `{}` is gone",
                          child_name(only->layer, only->method), child_name(entry.layer, entry.method)),
              "move that stage into each [[target]], or remove it if one artifact is to have both calls");
}

Model RunContext::rerun(const Step& step, const Model& state) const {
  RunContext unheard = *this;
  unheard.audience_ = nullptr;
  unheard.set_model(state);
  step.stage->run(unheard);
  return unheard.model();
}

bool RunContext::record(const Step& step, Effect effect) {
  if (!model_ || (!history_.empty() && history_.back().model.is_same_state(*model_))) return false;
  history_.push_back({step.use, effect, *model_, step.declaration->is_precision_reduced()});
  return true;
}

void RunContext::drop_outdated_slots(const Step* spared) {
  std::erase_if(slots_,
                [&](const auto& slot) { return slot.second.derives_from_model && slot.second.filler != spared; });
}

void RunContext::show_model(const Step& step) const {
  show(step.use, [&] {
    return model_ && model_->has_entry_point(entry_point()) ? listing_of(*model_, entry_point())
                                                            : Names{"there is no call to export yet"};
  });
}

}  // namespace kiln
