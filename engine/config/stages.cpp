#include "config/stages.hpp"

#include <algorithm>
#include <format>
#include <ranges>
#include <span>

#include <kiln/support/error.hpp>
#include <kiln/support/registry.hpp>

#include "config/inputs.hpp"

namespace kiln {
namespace {

Names providers_of(const std::string& what) {
  Names providers;
  for (const auto& name : registry::names("stage")) {
    try {
      if (std::ranges::count(Step(name).declaration->provided(), what) > 0) providers.push_back(name);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a plugin that cannot load is reported where it is used
    }
  }
  return providers;
}

/// A new or an enclosing model starts a new entry point. Within each stretch, the first stage that declares one
/// decides.
void resolve_chain(const std::vector<Step*>& chain) {
  for (auto start = chain.begin(); start != chain.end();) {
    const auto end =
        std::find_if(start + 1, chain.end(), [](const Step* step) { return step->declaration->starts_entry_point(); });
    std::optional<EntryPoint> entry;
    for (const Step* step : std::span(start, end)) {
      if (!entry) entry = step->stage->entry_point();
    }
    for (Step* step : std::span(start, end)) step->placement.entry = entry.value_or(EntryPoint{});
    start = end;
  }
}

/// Returns whether any of the steps publishes, or something after them does.
bool mark_published(std::vector<Step>& steps, bool is_published_after) {
  for (auto& step : steps | std::views::reverse) {
    step.placement.is_published_later = is_published_after;
    is_published_after = is_published_after || step.declaration->is_publishing();
  }
  return is_published_after;
}

}  // namespace

Step::Step(std::string name) : use(std::move(name)), stage(registry::create<Stage>("stage", use)) {
  stage->declare(*declaration);
}

std::vector<std::filesystem::path> Step::paths(Option::Access access) const {
  std::vector<std::filesystem::path> found;
  for (const auto& option : declaration->options()) {
    const Literal* value = option.access == access ? find(options, option.name) : nullptr;
    if (!value || !option.takes_paths()) continue;
    for (const auto& path : detail::OptionTraits<decltype(found)>::read(*value))
      found.push_back(std::filesystem::absolute(places::located(path)));
  }
  return found;
}

class StageChecker::StageReview final : public Review {
 public:
  StageReview(StageChecker& checker, const Setting& table, Step& step)
      : checker_(checker), table_(table), step_(step) {}

  bool is_set(std::string_view option) const override { return table_.find(option) != nullptr; }
  bool has(std::string_view what) const override { return checker_.provided_.contains(what); }
  const Inputs& inputs() const override { return checker_.inputs_; }
  std::filesystem::path as_path(std::string_view option) const override {
    return is_set(option) ? source_at(*table_.find(option)) : std::filesystem::path();
  }
  std::vector<std::filesystem::path> as_paths(std::string_view option) const override {
    std::vector<std::filesystem::path> paths;
    if (!is_set(option)) return paths;
    const Setting& setting = *table_.find(option);
    if (setting.as<std::string>()) return {as_path(option)};
    for (const auto& item : setting.members) paths.push_back(source_at(item));
    return paths;
  }
  bool has_file(const std::filesystem::path& path) override {
    if (places::exists(path)) {
      checker_.reader_.add_source(path, step_.span);
    } else {
      step_.absent_files.push_back(path);
    }
    return Review::has_file(path);
  }
  void provides(const std::string& what) override {
    checker_.provided_.insert(what);
    step_.has_threshold = step_.has_threshold || what == "threshold";
  }
  void withdraws(const std::string& what) override { checker_.provided_.erase(what); }
  void shows(const std::string& name) override { step_.shown.push_back(name); }

  /// Holds what a stage or its extension needs and refuses against the earlier stages.
  void check_order(const Declaration& declaration, std::string_view option) {
    for (const auto& what : declaration.needed()) needs(what);
    for (const auto& [what, cause, way_out] : declaration.refused()) {
      if (has(what)) error(option, cause, way_out);
    }
  }

  void error(std::string_view option, std::string message, std::string hint) override {
    const Setting* setting = table_.find(option);
    checker_.reader_.diagnostics().add(setting ? setting->span : step_.span, std::move(message), std::move(hint));
  }

  void needs(const std::string& what) override {
    if (has(what) || checker_.follows_unknown_stage_) return;
    const auto providers = providers_of(what);
    if (const auto stale = checker_.derived_.find(what); stale != checker_.derived_.end()) {
      error("",
            std::format("stage `{}` needs `{}`, but `{}` has changed the model since", step_.use, what, stale->second),
            std::format("put {} after `{}`", list_names(providers), stale->second));
      return;
    }
    error("", std::format("stage `{}` needs `{}`, which no earlier stage provides", step_.use, what),
          providers.empty() ? "no installed stage provides it" : "put " + list_names(providers) + " before it");
  }

 private:
  std::filesystem::path source_at(const Setting& setting) const {
    auto path = checker_.reader_.as_if_path(setting);
    if (places::is_visible(path)) checker_.reader_.add_source(checker_.reader_.resolve(setting), setting.span);
    return path;
  }

  StageChecker& checker_;
  const Setting& table_;
  Step& step_;
};

std::vector<Step> StageChecker::read(const std::vector<const Setting*>& tables, bool is_list_enabled) {
  std::vector<Step> steps;
  for (const Setting* table : tables) {
    const bool runs = is_enabled(*table, reader_) && is_list_enabled;
    auto step = instantiate(*table);
    follows_unknown_stage_ = follows_unknown_stage_ || (runs && !step);
    if (!step) continue;
    reader_.set_checks_files(runs);
    const auto extensions = choose_extensions(*table, *step, runs, reader_.diagnostics());
    auto other_keys = extensions.foreign_keys;
    other_keys.insert(other_keys.end(), {"use", "enabled"});
    const auto options = reader_.read(*table, *step->declaration, std::format("stage `{}`", step->use), other_keys);
    step->options = options.value_or(Literal::Table());
    for (const auto& option : step->declaration->options()) {
      if (option.type == OptionType::Inputs && find(step->options, option.name))
        step->placement.inputs = read_stage_inputs(*table, option.name, reader_);
    }
    if (step->declaration->is_enclosing()) inputs_of_wrappers_->push_back(step->placement.inputs.value_or(Inputs()));
    if (!runs) continue;
    review(*table, *step, extensions, options && extensions.is_complete);
    steps.push_back(std::move(*step));
  }
  return steps;
}

std::optional<Step> StageChecker::instantiate(const Setting& table) {
  auto& diagnostics = reader_.diagnostics();
  const auto known = registry::names("stage");
  const Setting* use = table.find("use");
  if (use && use->has_fault()) return std::nullopt;
  if (!use || !use->as<std::string>()) {
    diagnostics.add(use ? use->span : table.span, "a stage needs `use`, with the name of what it does",
                    "choose from " + list_names(known, known.size()));
    return std::nullopt;
  }
  const auto& name = *use->as<std::string>();
  if (std::ranges::count(known, name) == 0) {
    diagnostics.add(use->span, std::format("there is no stage `{}`", name), suggest(name, known));
    return std::nullopt;
  }
  try {
    Step step(name);
    step.span = use->span;
    return step;
  } catch (const std::exception& error) {
    diagnostics.add(use->span, explain(error));
    return std::nullopt;
  }
}

void StageChecker::review(const Setting& table, Step& step, const Extensions& extensions, bool has_valid_options) {
  StageReview review(*this, table, step);
  review.check_order(*step.declaration, "");
  for (const auto& [chosen, option] : extensions.all) review.check_order(*chosen.declaration, option);
  if (step.declaration->provides_model()) {
    provided_.clear();
    derived_.clear();
    inputs_ = pipeline_inputs_;
  }
  if (step.declaration->starts_entry_point()) entry_.reset();
  if (step.placement.inputs) inputs_ = *step.placement.inputs;
  if (has_valid_options) {
    step.stage->check(review);
    for (const auto& [chosen, option] : extensions.all) chosen->check(review);
  }
  for (auto& [what, changer] : derived_) {
    if (step.declaration->outdates_derived() && provided_.erase(what) > 0) changer = step.use;
  }
  for (const auto& what : step.declaration->provided()) review.provides(what);
  for (const auto& what : step.declaration->derived()) derived_[what].clear();

  const auto entry = has_valid_options ? step.stage->entry_point() : std::nullopt;
  if (entry && !entry_) {
    entry_ = {*entry, step.span};
  } else if (entry && *entry != entry_->first && *entry != EntryPoint{}) {
    review.error("", std::format("the call to export was already chosen on line {}", entry_->second.line),
                 "give each call a [[target]] of its own");
  }
}

bool is_enabled(const Setting& table, OptionReader& reader) {
  bool enabled = true;
  Declaration keys;
  keys.option("enabled", enabled, "");
  Names others;
  for (const auto& member : table.members) others.push_back(member.key);
  reader.read(table, keys, "", others);
  return enabled;
}

void place_steps(Plan& plan) {
  bool is_any_published = false;
  for (auto& target : plan.targets) is_any_published = mark_published(target.steps, false) || is_any_published;
  mark_published(plan.shared, is_any_published);

  std::vector<Step*> shared;
  shared.reserve(plan.shared.size());
  for (auto& step : plan.shared) shared.push_back(&step);
  resolve_chain(shared);
  for (auto& target : plan.targets | std::views::reverse) {
    auto chain = shared;
    for (auto& step : target.steps) chain.push_back(&step);
    resolve_chain(chain);
  }
}

void refuse_late_thresholds(const Plan& plan, Diagnostics& diagnostics) {
  const auto check = [&](const std::vector<Step>& steps, bool is_published) {
    for (const auto& step : steps) {
      if (step.has_threshold && is_published && !step.placement.is_published_later) {
        diagnostics.add(
            step.span,
            std::format("the threshold of `{}` can stop nothing, as the model is published before it", step.use),
            "put this stage before the one that publishes");
      }
      is_published =
          step.declaration->is_publishing() || (is_published && step.declaration->effect() == Effect::Preserves);
    }
    return is_published;
  };
  const bool is_published = check(plan.shared, false);
  for (const auto& target : plan.targets) check(target.steps, is_published);
}

}  // namespace kiln
