// The process that loads LibTorch and the plugins. It serves orders until its supervisor hangs up, and reports failures
// as events, so it exits with 0 unless it breaks.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include <ATen/Parallel.h>
#include <fcntl.h>

#include "cli/command_line.hpp"
#include "cli/installation.hpp"
#include "commands/init.hpp"
#include "commands/inspect.hpp"
#include "commands/new_plugin.hpp"
#include "discovery/plugins.hpp"
#include "protocol/channel.hpp"
#include "protocol/messages.hpp"
#include "runner/installed.hpp"
#include "runner/runner.hpp"
#include "state/recorder.hpp"
#include "state/rollback.hpp"
#include "worker/deep_stack.hpp"
#include "worker/listings.hpp"
#include "worker/schema.hpp"

namespace kiln {
namespace {

class Worker final : public Observer {
 public:
  explicit Worker(CommandLine line) : line_(std::move(line)) {
    watch_loading([this](const std::filesystem::path& library) {
      notify(event::Progress{library.empty() ? "" : "loading " + display(library)});
    });
  }

  void serve() {
    do {
      while (const auto message = channel_.take()) answer(obey(decode_order(*message)));
    } while (channel_.fill());
  }

  void notify(const Event& event) override { answer(event); }
  bool wants_sha256() const override { return !line_.report_paths.empty(); }

 private:
  void answer(const Answer& answer) const {
    if (!channel_.send(encode(answer))) throw Error("the worker has no supervisor to report to");
  }

  Reply obey(const Order& order) {
    leftovers_.clear();
    places::start_job();
    Reply reply;
    try {
      discover_installed_plugins(line_.plugin_paths);
      if (order.kind == Order::Kind::Command) std::cout << command_output();
      if (order.kind == Order::Kind::Check) reply = described(make_plan(order.job, line_.print_after));
      if (order.kind == Order::Kind::Run) run(make_plan(order.job, line_.print_after), order);
    } catch (const std::exception& error) {
      // The runner reports what goes wrong in a stage, so this went wrong before the first.
      notify(event::Failed{status_of(error) == Status::TryLater ? Status::TryLater : Status::Invalid, explain(error)});
    }
    if (!std::cout.flush() || std::fflush(nullptr) != 0)
      notify(event::Failed{Status::Failed, "cannot write to standard output"});
    return reply;
  }

  std::string command_output() {
    load_operator_libraries(line_.recipe.op_libraries);
    switch (line_.command) {
      using enum CommandLine::Command;
      case Schema: return pipeline_schema();
      case Inspect: return commands::inspection(line_.model, line_.checkpoint, line_.json);
      case Init: return commands::first_pipeline({line_.model, line_.checkpoint, line_.recipe}, *this);
      case NewPlugin: return commands::new_plugin(line_.name, private_folder());
      default:
        return line_.markdown ? stage_reference() : line_.name.empty() ? list_stages() : describe_stage(line_.name);
    }
  }

  static Reply described(const Plan& plan) {
    Reply reply{describe_plan(plan), {plan.sources.begin(), plan.sources.end()}};
    for (const auto& path : plan.paths(Option::Access::Writes))
      reply.outputs.push_back(std::filesystem::weakly_canonical(path));
    return reply;
  }

  Memory memory_for(const Order& order) const {
    if (order.record_path.empty()) return {};
    return {std::filesystem::path(order.record_path).parent_path() / proofs_folder, dump(order.fingerprint.programs),
            !line_.force, order.hashes};
  }

  void run(const Plan& plan, const Order& order) {
    const auto locks = lock_outputs(plan, *this);
    refuse_outdated_picks(order.job.picks, plan.staged_paths());
    if (order.threads > 0) at::set_num_threads(order.threads);
    notify(event::Message{Level::Debug, "computing with " + count_of(at::get_num_threads(), "thread")});
    Record record{.fingerprint = order.fingerprint, .progress = {order.job.newest}};
    std::ranges::copy(plan.staged_paths(), std::back_inserter(record.locks));
    Recorder recorder(*this, record, line_.force ? Record::Progress() : published_progress(order.record_path, record));
    const auto keep_last = [&](const std::string& target, const RunContext& context) {
      if (plan.targets.empty() || target == plan.targets.back().name) leftovers_ = context.history();
    };
    const auto failure = run_plan(plan, recorder, keep_last, memory_for(order));
    if (order.record_path.empty()) return;
    if (line_.force && recorder.refused()) withdraw_records(order.record_path, *recorder.refused());
    if (failure) return;
    try {
      if (const auto whole = recorder.finish(plan.paths(Option::Access::Reads), plan.paths(Option::Access::Writes)))
        write_record(order.record_path, *whole);
    } catch (const std::exception& error) {
      notify(event::Message{
          Level::Warning,
          explain(error) +
              "; the next run will export again, unless `--state-dir` names a folder that kiln can write"});
    }
  }

  CommandLine line_;
  Channel channel_{channel_descriptor};
  /// The last job's models. Taking their graphs apart is slow, so that waits for a next order, which seldom comes.
  std::vector<State> leftovers_;
};

}  // namespace
}  // namespace kiln

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): the supervisor reports a crash
  if (::fcntl(kiln::channel_descriptor, F_SETFD, FD_CLOEXEC) != 0) {
    std::cerr << "error: only `kiln` starts this program\n";
    return static_cast<int>(kiln::Status::Invalid);
  }
  // A mapped file that is cut short raises this. The supervisor finds which, and nobody needs a core dump.
  (void)std::signal(SIGBUS, [](int number) { std::_Exit(128 + number); });
  // The wheel saves 50 MB by leaving out MKL's kernels for AVX-512, without which MKL would take its slowest.
  if (std::filesystem::exists(kiln::private_folder() / "libraries")) ::setenv("MKL_ENABLE_INSTRUCTIONS", "AVX2", 0);
  // OpenMP's threads would spin for 200 ms after each operator, on the cores that hashing and other jobs need.
  ::setenv("KMP_BLOCKTIME", "1", 0);
  kiln::on_deep_stack([&] {
    kiln::Worker(std::get<kiln::CommandLine>(kiln::parse_command_line(count, arguments))).serve();
    std::_Exit(EXIT_SUCCESS);  // Tearing LibTorch's registries down takes time and gains nothing.
  });
}
