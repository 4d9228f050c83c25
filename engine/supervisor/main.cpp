// The `kiln` program. It starts a worker to do the job, and logs, reports and cleans up however that ends.
#include <csignal>
#include <cstring>
#include <format>
#include <iostream>
#include <vector>

#include "cli/command_line.hpp"
#include "observers/log.hpp"
#include "observers/report.hpp"
#include "supervisor/capture.hpp"
#include "supervisor/worker_process.hpp"

namespace kiln {
namespace {

class Supervisor final : public Observer {
 public:
  explicit Supervisor(CommandLine line) : line_(std::move(line)), log_(line_.least_level, line_.json_log) {}

  int run(char* const* arguments) {
    WorkerEnd end;
    attempt([&] {
      end = run_worker(arguments, *this, [&] { log_.tick(); });
      require_clean(end);
    });
    for (const auto& folder : staging_folders_) {
      std::error_code ignored;
      std::filesystem::remove_all(folder, ignored);
    }
    if (line_.report) attempt([&] { report_.write(*line_.report); });
    if (end.stop_signal != 0) {  // Dying of it tells a calling shell to stop too.
      (void)std::signal(end.stop_signal, SIG_DFL);
      (void)std::raise(end.stop_signal);
    }
    return static_cast<int>(report_.status());
  }

  void notify(const Event& event) override {
    if (const auto* staging = std::get_if<event::StagingOpened>(&event)) staging_folders_.emplace_back(staging->path);
    if (const auto* progress = std::get_if<event::Progress>(&event)) task_ = progress->task;
    if (std::holds_alternative<event::StageStarted>(event)) task_.clear();
    log_.notify(event);
    report_.notify(event);
  }

 private:
  void attempt(const std::function<void()>& step) {
    try {
      step();
    } catch (const std::exception& error) {
      notify(event::Failed{Status::Failed, error.what()});
    }
  }

  void require_clean(const WorkerEnd& end) const {
    const auto name = [](int signal) { return std::format("signal {} ({})", signal, ::strsignal(signal)); };
    const std::string subject = report_.is_in_stage() ? "the stage" : "the worker";
    if (end.stop_signal != 0) throw Error("stopped by " + name(end.stop_signal));
    if (end.signal == SIGKILL)
      throw Error(subject + " was killed by " + name(end.signal), "the machine may be out of memory");
    if (end.signal != 0)
      throw Error(subject + " crashed with " + name(end.signal) + (task_.empty() ? "" : " while " + task_));
    if (end.exit_code != 0 || report_.is_in_stage()) {
      throw Error(std::format("{} exited with status {} before it had finished", subject, end.exit_code));
    }
  }

  CommandLine line_;
  Log log_;
  Report report_;
  std::string task_;
  std::vector<std::filesystem::path> staging_folders_;
};

}  // namespace
}  // namespace kiln

int main(int count, char** arguments) try {
  if (count > 1 && arguments[1] == std::string_view("capture"))
    kiln::become_capture({arguments + 2, arguments + count});
  auto parsed = kiln::parse_command_line(count, arguments);
  if (const auto* status = std::get_if<kiln::Status>(&parsed)) return static_cast<int>(*status);
  return kiln::Supervisor(std::get<kiln::CommandLine>(std::move(parsed))).run(arguments);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return static_cast<int>(kiln::status_of(error));
}
