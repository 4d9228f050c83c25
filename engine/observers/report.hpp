#pragma once

#include <chrono>
#include <deque>
#include <optional>

#include "cli/command_line.hpp"
#include "document/jobs.hpp"
#include "state/record.hpp"

namespace kiln {

inline constexpr int report_version = 1;

/// The exit status for two failures: the first of 2, 1, 3 and 75 that either has.
Status worse(Status a, Status b);

/// Gathers one job's part of the report.
class JobReport final : public Observer {
 public:
  explicit JobReport(const Job& job);

  void start() { start_ = std::chrono::steady_clock::now(); }
  void notify(const Event& event) override;
  void finish();
  /// Finishes it as up to date, with the sources and artifacts of its last success.
  void recall(const Record& record);

  bool is_finished() const { return is_finished_; }
  Status status() const { return status_; }
  /// A whole report, of this job alone.
  Json json() const;

 private:
  void add_artifact(const event::ArtifactPublished& artifact, const Json& target);
  void fail(const event::Failed& failed);

  Literal::Table matrix_;
  std::string label_;
  Json lists_;
  Names errors_;
  Status status_ = Status::Ok;
  bool is_finished_ = false;
  bool is_up_to_date_ = false;
  bool is_in_stage_ = false;
  double seconds_ = 0;
  std::chrono::steady_clock::time_point start_;
  std::chrono::steady_clock::time_point stage_start_;
};

/// The JSON report of a run.
class Report {
 public:
  Report(std::string name, std::optional<Shard> shard) : name_(std::move(name)), shard_(shard) {}

  void set_name(std::string name) { name_ = std::move(name); }
  JobReport& add_job(const Job& job) { return jobs_.emplace_back(job); }
  /// Takes what belongs to no one job.
  void notify(const Event& event) { own_.notify(event); }
  /// Marks the jobs that never ran, because the run was stopped or the pipeline refused.
  void fail_unfinished();

  Status status() const;
  bool has_error(const std::string& text) const;
  Json json() const;

 private:
  std::string name_;
  std::optional<Shard> shard_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  JobReport own_{{}};
  std::deque<JobReport> jobs_;
};

/// As a page if the name ends in .html, and otherwise as JSON.
void write_report(const std::filesystem::path& path, const Json& report);

/// One report for the jobs of several. It has no `name`, `shard` or `seconds` yet.
Json joined_reports(const std::vector<Json>& parts);

}  // namespace kiln
