#include <kiln/engine.hpp>
#include <kiln/support/sources.hpp>

#include "config/plan.hpp"
#include "discovery/plugins.hpp"
#include "runner/installed.hpp"
#include "runner/runner.hpp"

namespace kiln {

std::vector<Outcome> run_pipeline(const RunRequest& request, Observer& observer) {
  discover_installed_plugins(request.plugin_paths);
  places::start_job();
  std::vector<std::pair<Literal::Table, std::shared_ptr<const Plan>>> plans;
  for (const auto& job : read_jobs({request.pipeline, request.assignments, request.targets, discover_plugins}))
    plans.emplace_back(job.matrix, std::make_shared<Plan>(make_plan(job, request.print_after)));

  Sources sources;
  for (const auto& [matrix, plan] : plans) {
    for (const auto& path : plan->sources) sources.add(path);
  }
  for (const auto& [matrix, plan] : plans) {
    for (const auto& path : plan->paths(Option::Access::Writes)) sources.require_spared(path, "a job");
  }

  std::vector<Outcome> outcomes;
  for (const auto& [matrix, plan] : plans) {
    const auto locks = lock_outputs(*plan, observer);
    const auto keep = [&](const std::string& target, const RunContext& context) {
      const auto kept = std::make_shared<const std::pair<std::shared_ptr<const Plan>, RunContext>>(plan, context);
      outcomes.push_back({target, kept->second, kept, matrix});
    };
    if (const auto failure = run_plan(*plan, observer, keep))
      throw Error(plan->secrets.hidden_in(failure->text), {}, failure->status);
  }
  return outcomes;
}

std::vector<Outcome> run_pipeline(const RunRequest& request) {
  static struct : Observer {
    void notify(const Event& /*event*/) override {}
  } nobody;
  return run_pipeline(request, nobody);
}

}  // namespace kiln
