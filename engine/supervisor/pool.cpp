#include "supervisor/pool.hpp"

#include <csignal>
#include <format>

#include <poll.h>

#include <kiln/staging.hpp>
#include <kiln/support/mapped_file.hpp>

#include "supervisor/stopping.hpp"
#include "supervisor/worker_process.hpp"

namespace kiln {

/// A worker, and what must be known of its task to explain its loss and clear up after it.
class Pool::Seat {
 public:
  bool is_busy() const { return current_.has_value(); }
  int descriptor() { return worker_->channel().descriptor(); }

  void start(Task task, char* const* arguments) {
    if (!worker_) worker_.emplace(arguments);
    worker_->channel().send(encode(task.order));  // If it is gone, `listen` finds that out.
    current_ = {std::move(task), std::chrono::steady_clock::now()};
  }

  void listen() {
    if (!worker_->channel().fill()) {
      abandon(explain_loss(worker_->kill()));
      return;
    }
    while (const auto message = is_busy() ? worker_->channel().take() : std::nullopt) {
      std::visit(Overloaded{[&](const Event& event) { hear(event); },
                            [&](const Reply& reply) { std::exchange(current_, {})->task.finish(reply); }},
                 decode_answer(*message));
    }
  }

  void enforce(std::optional<double> timeout) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - current_->start;
    if (stop_signal() != 0) {
      abandon(Error("stopped by " + describe_signal(stop_signal())));
    } else if (timeout && elapsed.count() > *timeout) {
      abandon(Error(std::format("timed out after {}{}", format_duration(*timeout), activity()), "raise `--timeout`"));
    }
  }

 private:
  struct Running {
    Task task;
    std::chrono::steady_clock::time_point start;
    bool is_in_stage = false;
    std::string activity;
    std::vector<event::SourceOpened> sources;
    Names staging_folders;
  };

  void hear(const Event& event) {
    const auto enter = [&](bool is_stage) {
      current_->is_in_stage = is_stage;
      current_->activity.clear();
    };
    std::visit(Overloaded{
                   [&](const event::StageStarted&) { enter(true); },
                   [&](const event::StageFinished&) { enter(false); },
                   [&](const event::Progress& progress) { current_->activity = progress.task; },
                   [&](const event::SourceOpened& source) { current_->sources.push_back(source); },
                   [&](const event::StagingOpened& staging) { current_->staging_folders.push_back(staging.path); },
                   [](const auto&) {},
               },
               event);
    current_->task.notify(event);
  }

  std::string activity() const { return current_->activity.empty() ? "" : " while " + current_->activity; }

  Error explain_loss(WorkerEnd end) const {
    if (stop_signal() != 0) return Error("stopped by " + describe_signal(stop_signal()));
    for (const auto& source : current_->sources) {
      if (!places::is_remote(source.path) && change_stamp(source.path) != source.stamp)
        return source_changed(source.path);
    }
    const std::string subject = current_->is_in_stage ? "the stage" : "the worker";
    if (end.exit_code == 128 + SIGBUS) end.signal = SIGBUS;
    if (end.signal == SIGKILL)
      return Error(subject + " was killed by " + describe_signal(end.signal), "the machine may be out of memory");
    if (end.signal != 0) return Error(subject + " crashed with " + describe_signal(end.signal) + activity());
    return Error(std::format("{} exited with status {} before it had finished", subject, end.exit_code));
  }

  void abandon(const Error& why) {
    worker_.reset();
    const auto lost = std::exchange(current_, {}).value();
    lost.task.notify(event::Failed{why.status(), why.what()});
    for (const auto& folder : lost.staging_folders) {
      try {
        Staging::clear_abandoned(folder);
      } catch (const std::exception& error) {
        lost.task.notify(event::Message{Level::Warning, error.what()});
      }
    }
    lost.task.finish({});
  }

  std::optional<WorkerProcess> worker_;
  std::optional<Running> current_;
};

Pool::Pool(char* const* arguments, std::optional<double> timeout, std::function<void()> tick)
    : arguments_(arguments), timeout_(timeout), tick_(std::move(tick)) {}

Pool::~Pool() = default;

void Pool::perform(std::size_t count, std::size_t width, const std::function<Task(std::size_t)>& task_at) {
  while (seats_.size() < std::min(width, count)) seats_.push_back(std::make_unique<Seat>());
  for (std::size_t next = 0;; tick_()) {
    std::vector<Seat*> busy;
    std::vector<pollfd> waiting;
    for (const auto& seat : seats_) {
      if (!seat->is_busy() && next < count && stop_signal() == 0) seat->start(task_at(next++), arguments_);
      if (seat->is_busy()) waiting.push_back({.fd = busy.emplace_back(seat.get())->descriptor(), .events = POLLIN});
    }
    if (busy.empty()) return;
    ::poll(waiting.data(), waiting.size(), 50);
    for (std::size_t i = 0; i < busy.size(); ++i) {
      if (waiting[i].revents != 0) busy[i]->listen();
      if (busy[i]->is_busy()) busy[i]->enforce(timeout_);
    }
  }
}

}  // namespace kiln
