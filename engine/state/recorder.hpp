#pragma once

#include <filesystem>
#include <vector>

#include "state/record.hpp"

namespace kiln {

/// Passes a job's events on, and makes its record from them.
class Recorder final : public Observer {
 public:
  /// `record` has what is known before the run. No stage may publish an earlier checkpoint than `published`.
  Recorder(Observer& next, Record record, Record::Progress published)
      : next_(next), record_(std::move(record)), published_(std::move(published)) {}

  void notify(const Event& event) override;
  bool wants_sha256() const override { return next_.wants_sha256(); }

  /// Call it while the outputs are still locked. `read` and `written` are the paths that the stages declare.
  /// Nothing if no record could tell that the job is up to date.
  std::optional<Record> finish(const std::vector<std::filesystem::path>& read,
                               std::vector<std::filesystem::path> written);
  /// What the job has read and locked, if verification has refused the file of any target.
  const Record* refused() const { return is_refused_ ? &record_ : nullptr; }

 private:
  Observer& next_;
  Record record_;
  Record::Progress published_;
  event::StageStarted stage_;
  bool is_refused_ = false;
};

}  // namespace kiln
