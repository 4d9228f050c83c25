#pragma once

#include "cli/command_line.hpp"
#include "observers/log.hpp"
#include "observers/report.hpp"
#include "supervisor/pool.hpp"

namespace kiln {

/// Has workers do what a command line asks, and logs, reports and cleans up however that ends.
class Supervisor {
 public:
  Supervisor(CommandLine line, char* const* arguments);

  Status perform();

 private:
  /// A job of this run that is not up to date.
  struct Due {
    Order order;
    JobReport* report = nullptr;
  };

  void attempt(const std::function<void()>& step, Status on_failure);
  void notify(const Event& event);
  void perform_command();
  void print_plans(const std::vector<Job>& jobs);
  void run_jobs(const std::vector<Job>& jobs);
  std::vector<Due> due_among(const std::vector<Job>& jobs);
  /// Plans every job. Returns the first plan, or nothing after reporting the mistakes.
  std::optional<std::string> check(const std::vector<Job>& jobs);

  CommandLine line_;
  Log log_;
  JobLog own_log_;
  Report report_;
  Pool pool_;
};

}  // namespace kiln
