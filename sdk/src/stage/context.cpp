#include <algorithm>
#include <format>
#include <future>

#include <kiln/data/outputs.hpp>
#include <kiln/stage/context.hpp>
#include <kiln/stage/provenance.hpp>

#include "model/architecture.hpp"
#include "stage/variations.hpp"

namespace kiln {

/// What every target of one run shares.
struct Context::Job {
  Observer& observer;
  Inputs inputs;
  std::uint64_t seed;
  std::map<std::filesystem::path, std::string> source_stamps;
  std::vector<std::pair<std::filesystem::path, std::future<std::string>>> unreported_hashes;

  void require_unchanged(const std::filesystem::path& source) const {
    if (change_stamp(source) != source_stamps.at(source)) throw source_changed(display(source));
  }

  void report_hashes() {
    for (auto& [path, hash] : std::exchange(unreported_hashes, {})) {
      hash.wait();
      require_unchanged(path);
      observer.notify(event::SourceRead{display(path), hash.get()});
    }
  }
};

Context::Context(Observer& observer, Inputs inputs, std::uint64_t seed)
    : job_(std::make_shared<Job>(Job{observer, std::move(inputs), seed})) {}

void Context::apply(const std::string& name, Stage& stage, const Declaration& declaration, const Placement& placement) {
  const auto& inputs = placement.inputs;
  const auto old_entry = std::exchange(entry_, placement.entry);
  is_published_later_ = placement.is_published_later;
  const auto* specialised =
      model_ && !declaration.starts_entry_point() ? model_->architecture().specialised_to() : nullptr;
  if (specialised && *specialised != entry_) {
    throw Error(std::format("a shared stage has already narrowed the model to `{}`",
                            child_name(specialised->layer, specialised->method)),
                "move that stage into each [[target]]");
  }
  const bool starts_afresh = declaration.provides_model();
  const bool redefines = starts_afresh || declaration.effect() == Effect::Redefines;
  const auto before = model_;
  std::optional<Model> reference;
  if (redefines && !declaration.starts_entry_point() && is_approximate())
    reference = redefined(this->reference(), stage);

  // The reference runs first, so that its weights need not be in memory beside those that replace them.
  if (!redefines && declaration.effect() == Effect::Approximates && has_examples() && !is_approximate()) {
    examples();
    release_memory();
  }
  if (starts_afresh || declaration.effect() == Effect::Approximates) put(drift_is_bounded, false);
  stage.run(*this);

  if (starts_afresh) {
    history_.clear();
    inputs_ = job_->inputs;
  } else if (declaration.is_enclosing()) {
    enclose_history(stage, before.value(), old_entry);
    if (is_approximate()) reference = reference_;
    if (inputs || !model().recorded_inputs(entry_).empty()) inputs_ = inputs.value_or(Inputs());
  }
  if (declaration.starts_entry_point()) {
    examples_ = std::make_shared<std::vector<std::unique_ptr<Examples>>>();
    const bool has_data = std::ranges::any_of(inputs_.specs, [](const auto& spec) { return spec.file || spec.value; });
    put(known_variations, has_data ? nullptr : std::make_shared<Variations>());
  }
  if (model_ && (starts_afresh || !before || !before->is_same_state(*model_))) {
    history_.push_back(
        {name, redefines ? Effect::Redefines : declaration.effect(), *model_, declaration.is_precision_reduced()});
    if (redefines) reference_ = reference.value_or(*model_);
  }
  if (!redefines && declaration.effect() == Effect::Approximates && has_examples()) report_drift();
  job_->report_hashes();
}

Model Context::redefined(const Model& model, Stage& stage) const {
  Context shadow = *this;
  shadow.is_silent_ = true;
  shadow.set_model(model);
  stage.run(shadow);
  return shadow.model();
}

void Context::enclose_history(Stage& stage, const Model& enclosed, const EntryPoint& old_entry) {
  const auto enclose = [&](const Model& earlier) {
    if (earlier.is_same_state(enclosed)) return model();
    if (!enclosed.is_specialised()) return redefined(earlier, stage);
    Names kept;
    for (const auto& argument : enclosed.signature(old_entry)) kept.push_back(argument.name());
    return redefined(earlier.specialised(old_entry, kept), stage);
  };
  reference_ = enclose(reference_.value());
  if (const auto* captured = find(captured_model)) put(captured_model, enclose(*captured));
  for (auto& state : history_) state.model = enclose(state.model);
}

void Context::add_gate(Gate gate) {
  for (const auto& [name, value] : is_published_later_ ? Gate::Measures() : gate.judge(*this, nullptr))
    metric(name, {value});
  gates_.push_back(std::move(gate));
}

Distance Context::drift() const {
  if (!is_approximate()) return {};
  const auto changed = std::ranges::find_if(history_ | std::views::reverse,
                                            [](const State& state) { return state.effect != Effect::Preserves; });
  return drift_between(changed->model, reference(), drift_samples(*this));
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

const Model& Context::model() const {
  if (!model_) throw Error("no model has been loaded", "declare that the stage needs \"model\"");
  return *model_;
}

void Context::set_model(Model model) {
  model_ = std::move(model);
  std::erase_if(slots_, [](const auto& slot) { return slot.second.derives_from_model; });
}

const Model& Context::reference() const { return reference_ ? *reference_ : model(); }

bool Context::is_approximate() const { return std::ranges::count(history_, Effect::Approximates, &State::effect) > 0; }

bool Context::has_examples() const {
  if (history_.empty() || !examples_) return false;
  const auto& source = history_.front().model;
  if (!source.has_entry_point(entry_)) return false;
  return !inputs_.specs.empty() || !source.recorded_inputs(entry_).empty() || source.signature(entry_).empty();
}

const Examples& Context::examples() const {
  if (!has_examples()) {
    Names arguments;
    for (const auto& argument : model().signature(entry_)) arguments.push_back(argument.name());
    throw Error("the model cannot be run: the pipeline has no [[input]], and the model file records none",
                "add an [[input]] with a `name` and a `shape` for " + list_names(arguments));
  }
  for (const auto& known : *examples_) {
    if (known->all().front().entry == entry_) return *known;
  }
  progress("running the source model");
  // A reference that was redefined after tracing has lost the names and the samples that inputs bind by.
  const auto& source = reference().is_specialised() ? history_.front().model : reference();
  return *examples_->emplace_back(std::make_unique<Examples>(source, entry_, inputs_, job_->seed, files()));
}

std::uint64_t Context::seed() const { return job_->seed; }

FileOpener Context::files() const {
  const auto open = [job = job_](const std::filesystem::path& path) {
    const auto stamp = change_stamp(path);
    auto bytes = map_file(path);
    if (job->source_stamps.emplace(path, stamp).second) {
      job->observer.notify(event::SourceOpened{display(path), stamp});
      job->unreported_hashes.emplace_back(path, std::async(std::launch::async, content_hash, path));
    }
    return bytes;
  };
  const auto probe = [job = job_](const std::filesystem::path& path) {
    const bool exists = std::filesystem::exists(path);
    if (!exists) job->observer.notify(event::SourceAbsent{display(path)});
    return exists;
  };
  return {open, probe};
}

void Context::require_unchanged_sources() const {
  job_->report_hashes();
  for (const auto& path : job_->source_stamps | std::views::keys) job_->require_unchanged(path);
}

void Context::release_memory() const {
  if (reference_) reference_->release_memory();
  for (const auto& state : history_) state.model.release_memory();
}

void Context::notify(const Event& event) const {
  if (!is_silent_) job_->observer.notify(event);
}

bool Context::wants_sha256() const { return job_->observer.wants_sha256(); }

}  // namespace kiln
