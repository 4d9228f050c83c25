#include "runner/runner.hpp"

#include <chrono>

#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>

#include <kiln/context.hpp>

#include "loader/plugins.hpp"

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

bool run_steps(const std::vector<Step>& steps, const std::string& target, Context& context) {
  for (const auto& step : steps) {
    context.notify(event::StageStarted{step.use, target});
    const auto start = std::chrono::steady_clock::now();
    try {
      context.apply(step.use, *step.stage, *step.declaration, step.entry, step.inputs);
    } catch (const std::exception& error) {
      context.notify(event::Failed{status_of(error), explain(error)});
      return false;
    } catch (...) {
      context.notify(event::Failed{Status::Failed, "the stage threw something that is no std::exception"});
      return false;
    }
    context.notify(
        event::StageFinished{std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()});
  }
  return true;
}

}  // namespace

void run_plan(const Plan& plan, Observer& observer, int threads) {
  WarningsAsDetails warnings(observer);
  const c10::WarningUtils::WarningHandlerGuard redirect(&warnings);
  const at::NoGradGuard no_grad;
  if (threads > 0) at::set_num_threads(threads);

  Context shared(observer, plan.inputs, plan.seed);
  for (const auto& library : plan.op_libraries) {
    shared.files()(library);
    load_library(library);
  }
  if (!run_steps(plan.shared, "", shared)) return;
  for (const auto& target : plan.targets) {
    Context own = shared;
    run_steps(target.steps, target.name, own);
  }
}

}  // namespace kiln
