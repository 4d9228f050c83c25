#pragma once

#include <chrono>
#include <filesystem>

#include <kiln/events.hpp>
#include <kiln/json.hpp>

namespace kiln {

/// Gathers a run into the JSON report.
class Report final : public Observer {
 public:
  Report();

  void notify(const Event& event) override;

  /// The exit status: the first of 2, 1, 3 and 75 that any failure had.
  Status status() const { return status_; }
  bool is_in_stage() const { return is_in_stage_; }

  void write(const std::filesystem::path& path) const;

 private:
  void fail(const event::Failed& failed);

  Json json_;
  Status status_ = Status::Ok;
  bool is_in_stage_ = false;
  std::chrono::steady_clock::time_point stage_start_;
};

}  // namespace kiln
