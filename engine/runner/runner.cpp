#include "runner/runner.hpp"

#include <chrono>

#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include <kiln/stage/slots.hpp>

#include "runner/installed.hpp"

namespace kiln {
namespace {

/// LibTorch's warnings are about its own API, which a pipeline's author cannot act on.
class WarningsAsDetails final : public c10::WarningHandler {
 public:
  explicit WarningsAsDetails(Observer& observer) : observer_(observer) {}
  void process(const c10::Warning& warning) override {
    observer_.notify(event::Message{Level::Debug, "LibTorch: " + warning.msg()});
  }

 private:
  Observer& observer_;
};

/// Passes a job's events on without its secrets, and notes the files that stages open beyond those that they declare.
class JobObserver final : public Observer {
 public:
  JobObserver(const Plan& plan, Observer& next) : secrets_(plan.secrets), next_(next) {
    for (const auto& path : plan.sources) sources_->add(path);
  }

  void notify(const Event& event) override {
    if (const auto* opened = std::get_if<event::SourceOpened>(&event)) sources_->add(opened->path);
    next_.notify(secrets_.hidden_in(event));
  }
  bool wants_sha256() const override { return next_.wants_sha256(); }

  std::shared_ptr<const Sources> sources() const { return sources_; }

 private:
  const Secrets& secrets_;
  Observer& next_;
  std::shared_ptr<Sources> sources_ = std::make_shared<Sources>();
};

void apply_step(const Step& step, RunContext& context) {
  // They are sources even if the stage reads them by other means than the context.
  for (const auto& path : step.paths(Option::Access::Reads)) {
    if (places::is_file(path)) context.files()(path);
  }
  for (const auto& path : step.absent_files) context.notify(event::SourceAbsent{display(path)});
  try {
    context.apply(step);
  } catch (...) {
    context.require_unchanged_sources();  // A file that changed under the stage explains any failure.
    throw;
  }
}

std::optional<event::Failed> run_step(const Step& step, RunContext& context) {
  try {
    apply_step(step, context);
    return std::nullopt;
  } catch (const std::exception& error) {
    return event::Failed{status_of(error), explain(error)};
  } catch (...) {
    return event::Failed{Status::Failed, "the stage threw something that is no std::exception"};
  }
}

std::optional<event::Failed> run_steps(const std::vector<Step>& steps, const std::string& target, RunContext& context) {
  for (const auto& step : steps) {
    context.notify(event::StageStarted{step.use, target});
    const auto start = std::chrono::steady_clock::now();
    if (const auto failure = run_step(step, context)) {
      context.notify(*failure);
      return event::Failed{failure->status, step.use + ": " + failure->text};
    }
    context.notify(
        event::StageFinished{std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()});
  }
  return std::nullopt;
}

}  // namespace

std::list<Staging> lock_outputs(const Plan& plan, Observer& observer) {
  std::list<Staging> locks;
  for (const auto& path : plan.staged_paths()) {
    try {
      observer.notify(event::StagingOpened{locks.emplace_back(path).folder()});
    } catch (const Error& error) {
      if (error.status() == Status::TryLater) throw;  // An unwritable folder fails only its own target, later.
    }
  }
  return locks;
}

std::optional<event::Failed> run_plan(const Plan& plan, Observer& observer, const TargetDone& on_done,
                                      const Memory& memory) {
  const auto own_observer = std::make_shared<JobObserver>(plan, observer);
  WarningsAsDetails warnings(*own_observer);
  const c10::WarningUtils::WarningHandlerGuard redirect(&warnings);
  const at::NoGradGuard no_grad;
  places::watch_transfers([&](const std::string& task, std::uint64_t done, std::uint64_t total) {
    own_observer->notify(event::Progress{task, done, total});
  });
  const auto stop_watching = c10::make_scope_exit([] { places::watch_transfers({}); });

  RunContext shared(plan, own_observer, memory);
  shared.put(job_sources, own_observer->sources());
  for (const auto& library : plan.op_libraries) shared.files()(library);
  load_operator_libraries(plan.op_libraries);
  auto first_failure = run_steps(plan.shared, "", shared);
  if (first_failure) return first_failure;
  if (plan.targets.empty() && on_done) on_done("", shared);
  for (const auto& target : plan.targets) {
    RunContext own = shared;
    const auto failure = run_steps(target.steps, target.name, own);
    if (!failure && on_done) on_done(target.name, own);
    if (!first_failure) first_failure = failure;
  }
  return first_failure;
}

}  // namespace kiln
