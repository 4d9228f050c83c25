#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include <spdlog/fwd.h>

#include <kiln/events.hpp>

namespace kiln {

/// Prints a run: results to standard output, the rest to standard error.
class Log final : public Observer {
 public:
  Log(Level least_level, bool as_json);

  void notify(const Event& event) override;

  /// On a terminal, shows what a long stage is doing. Call it several times a second.
  void tick();

 private:
  void write(const char* level, const std::string& text);
  void print_result(const event::ArtifactPublished& artifact);
  void clear_progress();
  std::string stage_label() const;

  std::shared_ptr<spdlog::logger> logger_;
  bool as_json_;
  bool shows_progress_;
  bool is_progress_drawn_ = false;
  std::optional<event::StageStarted> stage_;
  std::chrono::steady_clock::time_point stage_start_;
  event::Progress progress_;
};

}  // namespace kiln
