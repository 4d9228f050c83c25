// What a stage can ask of its context.
#include "runner/run_context.hpp"

#include <algorithm>

#include <kiln/stage/slots.hpp>

#include "config/inputs.hpp"

namespace kiln {

bool RunContext::Calls::has_real_data() const {
  return std::ranges::any_of(inputs.specs, [](const InputSpec& spec) { return spec.file || spec.value; });
}

RunContext::RunContext(const Plan& plan, const std::shared_ptr<Observer>& observer, const Memory& memory)
    : job_(std::make_shared<Job>(Job{observer, SourceLog(*observer, memory.hashes), memory, plan.op_libraries,
                                     plan.inputs, plan.seed, plan.printed, plan.wrappers.size()})),
      audience_(observer.get()),
      basis_(plan.examples_as_written) {
  for (const auto& wrapper : plan.wrappers)
    std::ranges::copy(axes_named_in(wrapper.specs), std::back_inserter(job_->known_axes));
}

const Model& RunContext::model() const {
  if (!model_) throw Error("no model has been loaded", "declare that the stage needs \"model\"");
  return *model_;
}

bool RunContext::has_examples() const {
  if (history_.empty() || !calls_) return false;
  const auto& source = history_.front().model;
  const auto& entry = entry_point();
  if (!source.has_entry_point(entry)) return false;
  return !calls_->inputs.specs.empty() || !source.recorded_inputs(entry).empty() || source.signature(entry).empty();
}

const Examples& RunContext::examples() const {
  if (!has_examples()) {
    Names arguments;
    for (const auto& argument : model().signature(entry_point())) arguments.push_back(argument.name());
    throw Error("the model cannot be run: the pipeline has no [[input]], and the model file records none",
                "add an [[input]] with a `name` and a `shape` for " + list_names(arguments));
  }
  for (const auto& known : calls_->examples) {
    if (known->all().front().entry == entry_point()) return *known;
  }
  progress("running the source model");
  // A reference that was redefined after tracing has lost the names and the samples that inputs bind by.
  const auto& source = reference().is_specialised() ? history_.front().model : reference();
  const auto topic = "the axes of " + child_name(entry_point().layer, entry_point().method);
  const auto& made = *calls_->examples.emplace_back(
      std::make_unique<Examples>(source, entry_point(), calls_->inputs, seed(), files(), !recall(topic).empty()));
  remember(topic, "none is fixed");
  return made;
}

const Example* RunContext::calibration_rows() const {
  const auto* found = find(calibrated_on);
  const bool stand_in = found && found->first_example == examples().all().front().id && !calls_->has_real_data();
  return stand_in ? &found->rows : nullptr;
}

DriftSamples RunContext::drift_samples() const {
  DriftSamples samples{examples().all()};
  if (calls_->has_real_data()) return samples;
  const Example* rows = calibration_rows();
  if (rows) samples.examples = {*rows};
  const Example& first = samples.examples.front();
  if (!calls_->variations.contains(first.id))
    calls_->variations[first.id] =
        variations_for(reference(), first, rows ? *rows : examples().without_dummies(), seed());
  samples.variations = calls_->variations.at(first.id);
  return samples;
}

std::unique_ptr<Context> RunContext::for_entry_point(const EntryPoint& entry) const {
  auto other = std::make_unique<RunContext>(*this);
  if (entry == entry_point()) return other;
  require_entry_point(entry);
  other->placement_.entry = entry;
  if (entry.inputs.empty() && !history_.front().model.recorded_inputs(entry).empty())
    other->calls_ = std::make_shared<Calls>();
  // What was derived from one call, or has bounded its drift, says nothing of another.
  other->drop_outdated_slots(nullptr);
  other->put(drift_is_bounded, false);
  other->put(is_gated_on_data, false);
  return other;
}

std::unique_ptr<Context> RunContext::approximated(const std::string& stage, Model approximation) const {
  auto other = std::make_unique<RunContext>(*this);
  other->history_.push_back({stage, Effect::Approximates, approximation});
  other->set_model(std::move(approximation));
  other->drop_outdated_slots(nullptr);
  other->put(drift_is_bounded, false);
  return other;
}

FileOpener RunContext::files() const {
  return {[job = job_](const std::filesystem::path& path) { return job->sources.open(path); },
          [job = job_](const std::filesystem::path& path) { return job->sources.exists(path); }};
}

bool RunContext::can_remember() const { return !job_->memory.folder.empty() && find(architecture_file) != nullptr; }

std::string RunContext::recall(const std::string& topic) const {
  return can_remember() ? job_->memory.recall(basis_ + basis_of_step() + topic) : "";
}

void RunContext::remember(const std::string& topic, const std::string& line) const {
  if (can_remember()) job_->memory.remember(basis_ + basis_of_step() + topic, line);
}

/// Paths count by their content. The rest of what a loading or a publishing stage is told concerns only the weights,
/// or shows in the written bytes.
std::string RunContext::basis_of_step() const {
  const Declaration& stage = *step_->declaration;
  const auto& opened = job_->sources.lately_opened();
  std::vector<std::filesystem::path> files;
  Names parts{step_->use, placement_.entry.layer, placement_.entry.method};
  if (stage.provides_model()) {
    files = job_->op_libraries;
    files.push_back(*find(architecture_file));
  } else if (!stage.is_publishing()) {
    files.assign(opened.begin(), opened.end());
    for (const auto& option : stage.options()) {
      const Literal* value = option.takes_paths() ? nullptr : kiln::find(step_->options, option.name);
      if (value) parts.push_back(option.name + " = " + to_string(*value));
    }
  }
  for (const auto& file : files) parts.push_back(job_->sources.hash_of(file));
  return text_hash(join(parts, "\n"));
}

void RunContext::add_check(Check check) {
  if (!placement_.is_published_later) {
    const auto judged = for_entry_point(check.entry.value_or(entry_point()));
    for (const auto& [name, value] : check.run({*judged})) metric(name, {value});
  }
  checks_.push_back(std::move(check));
}

void RunContext::show(const std::string& name, const std::function<Names()>& listing) const {
  if (!audience_ || std::ranges::count(job_->printed, name) == 0) return;
  job_->shown.insert(name);
  notify(event::Listing{name, listing()});
}

void RunContext::notify(const Event& event) const {
  if (audience_) audience_->notify(event);
}

void RunContext::fill_slot(const std::string& name, std::any value, bool derives_from_model) {
  slots_[name] = {std::move(value), derives_from_model, step_};
}

const std::any* RunContext::find_slot(const std::string& name) const {
  const auto found = slots_.find(name);
  return found == slots_.end() ? nullptr : &found->second.value;
}

}  // namespace kiln
