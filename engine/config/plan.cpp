#include "config/plan.hpp"

#include <algorithm>
#include <format>

#include <kiln/stage/staged_elsewhere.hpp>
#include <kiln/support/error.hpp>

#include "config/inputs.hpp"
#include "config/stages.hpp"
#include "discovery/plugins.hpp"

namespace kiln {
namespace {

void read_header(const Setting& document, OptionReader& reader, Plan& plan) {
  std::int64_t seed = 0;
  Literal::Table read_elsewhere;
  Declaration keys;
  keys.option("name", plan.name, "");
  keys.option("seed", seed, "").range(0);
  keys.option("vars", read_elsewhere, "");
  keys.option("matrix", read_elsewhere, "");
  keys.option("axes", read_elsewhere, "");
  reader.read(document, keys, "a pipeline", {"input", "stage", "target", "plugins", "op_libraries"});
  plan.seed = static_cast<std::uint64_t>(seed);
  plan.op_libraries = reader.existing_paths(document.find("op_libraries"));

  for (const auto& path : reader.existing_paths(document.find("plugins"))) {
    try {
      discover_plugins(path);
    } catch (const Error& error) {
      reader.diagnostics().add(document.find("plugins")->span, error.what());
    }
  }
}

void read_targets(const Setting& document, const Names& wanted, OptionReader& reader, const StageChecker& after_shared,
                  Plan& plan) {
  auto& diagnostics = reader.diagnostics();
  Names names;
  for (const Setting* table : reader.tables(document, "target", "target")) {
    Target target;
    Declaration keys;
    keys.option("name", target.name, "What `--target` and the report call it.").required();
    if (reader.read(*table, keys, "a target", {"enabled", "stage"}) && std::ranges::count(names, target.name) > 0) {
      diagnostics.add(table->find("name")->span, std::format("there is already a target `{}`", target.name),
                      "choose another name");
    }
    names.push_back(target.name);

    const bool enabled = is_enabled(*table, reader);
    const bool is_named = std::ranges::count(wanted, target.name) > 0;
    const auto stages = reader.tables(*table, "stage", "target.stage");
    if (stages.empty())
      diagnostics.add(table->span, "this target has no stage",
                      "write [[target.stage]] under it; [[stage]] is shared by all targets");
    if (is_named && !enabled)
      diagnostics.add(table->find("enabled")->span,
                      std::format("`--target` names `{}`, which is disabled", target.name));
    target.steps = StageChecker(after_shared).read(stages, enabled);
    if (enabled && (wanted.empty() || is_named)) plan.targets.push_back(std::move(target));
  }
  for (const auto& name : wanted) {
    if (std::ranges::count(names, name) == 0)
      diagnostics.add({}, std::format("the pipeline has no target `{}`", name), suggest(name, names));
  }
}

std::vector<const Step*> steps_of(const Plan& plan) {
  std::vector<const Step*> steps;
  for (const auto& step : plan.shared) steps.push_back(&step);
  for (const auto& target : plan.targets) {
    for (const auto& step : target.steps) steps.push_back(&step);
  }
  return steps;
}

void check_printed(const Plan& plan, Diagnostics& diagnostics) {
  std::set<std::string> known;
  for (const Step* step : steps_of(plan)) {
    known.insert(step->use);
    known.insert(step->shown.begin(), step->shown.end());
  }
  for (const auto& name : plan.printed) {
    if (known.contains(name)) continue;
    diagnostics.add({}, std::format("`--print-after` names `{}`, which is no stage or rewrite of this run", name),
                    suggest(name, {known.begin(), known.end()}));
  }
}

void read_plan(Job& job, Plan& plan) {
  const Setting& document = job.document;
  Diagnostics& diagnostics = job.diagnostics;
  OptionReader reader(job.pipeline.parent_path(), diagnostics, plan.secrets);
  reader.add_source(job.pipeline, {});
  read_header(document, reader, plan);
  plan.inputs = read_inputs(document, reader);
  for (const auto* key : {"seed", "input", "axes"}) {
    if (const Setting* setting = document.find(key)) plan.examples_as_written += key + to_string(setting->literal());
  }

  StageChecker checker(reader, plan.inputs);
  plan.shared = checker.read(reader.tables(document, "stage", "stage"), true);
  read_targets(document, job.targets, reader, checker, plan);
  review_axes(document, checker.inputs_of_wrappers(), plan.inputs, diagnostics);
  plan.wrappers = checker.inputs_of_wrappers();
  if (diagnostics.count() == 0 && !document.find("stage") && !document.find("target")) {
    diagnostics.add({1, 1, 1}, "the pipeline has no stage", "add a [[stage]]; `kiln stages` lists them");
  }
  diagnostics.throw_if_any();
  plan.sources = reader.sources();
  place_steps(plan);
  refuse_late_thresholds(plan, diagnostics);
  check_printed(plan, diagnostics);
  diagnostics.throw_if_any();
}

}  // namespace

std::vector<std::filesystem::path> Plan::paths(Option::Access access) const {
  std::vector<std::filesystem::path> all;
  for (const Step* step : steps_of(*this)) std::ranges::copy(step->paths(access), std::back_inserter(all));
  return all;
}

std::vector<std::filesystem::path> Plan::staged_paths() const {
  std::vector<std::filesystem::path> all;
  for (const Step* step : steps_of(*this)) {
    const auto* elsewhere = dynamic_cast<const StagedElsewhere*>(step->stage.get());
    for (const auto& path : step->paths(Option::Access::Writes))
      all.push_back(elsewhere ? elsewhere->staged_as(path) : path);
  }
  return all;
}

Plan make_plan(Job job, const Names& print_after) {
  Plan plan{.name = job.name(), .secrets = Secrets(job.document), .printed = print_after};
  try {
    read_plan(job, plan);
  } catch (const Error& error) {
    throw Error(plan.secrets.hidden_in(std::string(error.what())), {}, error.status());
  }
  return plan;
}

}  // namespace kiln
