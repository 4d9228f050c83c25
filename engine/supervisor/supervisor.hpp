#pragma once

#include <kiln/support/sources.hpp>

#include "cli/command_line.hpp"
#include "observers/log.hpp"
#include "observers/report.hpp"
#include "observers/report_files.hpp"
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

  /// `kind` is the same for mistakes of which only one need be shown.
  using OnMistake = std::function<void(const Job&, const event::Failed&, const std::string& kind)>;

  std::vector<Job> own_jobs() const;
  /// Reports a failure, and returns whether there was none.
  bool attempt(const std::function<void()>& step, Status on_failure);
  void notify(const Event& event);
  void perform_command();
  void print_plans(const std::vector<Job>& jobs);
  void run_jobs(const std::vector<Job>& jobs);
  std::vector<Due> due_among(const std::vector<Job>& jobs);
  /// Plans every job. Returns the first plan, or nothing after reporting the mistakes.
  std::optional<std::string> check(const std::vector<Job>& jobs);
  /// Learns what the jobs read and write. Returns the first plan, or nothing if `on_mistake` was called.
  std::optional<std::string> survey(const std::vector<Job>& jobs, const OnMistake& on_mistake);
  /// Reports each as a mistake, and returns whether there was none.
  bool drop_harmful_reports();
  /// Throws if writing the file might destroy one that the run reads or publishes.
  void require_harmless(const ReportFile& file) const;
  std::optional<std::filesystem::path> written_folder_around(const std::filesystem::path& path) const;

  CommandLine line_;
  Log log_;
  JobLog own_log_;
  Report report_;
  Pool pool_;
  std::vector<ReportFile> report_files_ = report_files(line_);
  Sources sources_;
  std::map<std::string, std::string> writers_;  ///< The label of a job, by the identity of a file that it writes.
  bool knows_sources_ = false;
};

}  // namespace kiln
