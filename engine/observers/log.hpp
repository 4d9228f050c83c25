#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include <spdlog/fwd.h>

#include "document/jobs.hpp"
#include "state/record.hpp"

namespace kiln {

/// Where in a run something happened.
struct Place {
  std::string job;  ///< Empty outside a sweep.
  Literal::Table matrix;
  std::optional<event::StageStarted> stage;

  /// "amount = 0.5: server/save: "
  std::string prefix() const;
};

/// Prints a run: results to standard output, the rest to standard error.
class Log {
 public:
  /// What a stage is doing.
  struct Activity {
    Place place;
    std::chrono::steady_clock::time_point start;
    event::Progress progress;
  };

  Log(Level least_level, bool as_json);

  void write(const char* level, const Place& place, const std::string& text);
  void print_result(const std::string& line);
  /// The same for what the user has asked to see, even with `--quiet`.
  void print(const std::string& line);

  /// On a terminal, `tick` shows the latest activity. Call it several times a second.
  void show(std::optional<Activity> activity) { activity_ = std::move(activity); }
  void tick();

 private:
  void clear_progress();

  std::shared_ptr<spdlog::logger> logger_;
  bool as_json_;
  bool shows_progress_;
  bool is_progress_drawn_ = false;
  std::optional<Activity> activity_;
};

/// One job's voice in the log.
class JobLog final : public Observer {
 public:
  JobLog(Log& log, const Job& job) : log_(log), place_{job.label(), job.matrix} {}

  void notify(const Event& event) override;
  /// Says that the job is up to date.
  void recall(const Record& record);

 private:
  void end_stage(const char* level, const std::string& text);

  Log& log_;
  Place place_;
  std::chrono::steady_clock::time_point stage_start_;
};

}  // namespace kiln
