#include "observers/log.hpp"

#include <algorithm>
#include <format>
#include <iostream>

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <kiln/json.hpp>
#include <kiln/text.hpp>

namespace kiln {
namespace {

const char* name_of(Level level) { return level == Level::Debug ? "debug" : level == Level::Info ? "info" : "warning"; }

std::size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Log::Log(Level least_level, bool as_json)
    : logger_(spdlog::stderr_logger_st("kiln")),
      as_json_(as_json),
      shows_progress_(::isatty(STDERR_FILENO) == 1 && !as_json && least_level != Level::Warning) {
  logger_->set_pattern("%v");
  logger_->set_level(spdlog::level::from_str(name_of(least_level)));
}

void Log::notify(const Event& event) {
  std::visit(Overloaded{
                 [&](const event::Message& message) { write(name_of(message.level), message.text); },
                 [&](const event::Progress& progress) { progress_ = progress; },
                 [&](const event::StageStarted& started) {
                   stage_ = started;
                   stage_start_ = std::chrono::steady_clock::now();
                   progress_ = {};
                 },
                 [&](const event::StageFinished& finished) {
                   write("info", std::format("done in {:.2f} s", finished.seconds));
                   stage_.reset();
                 },
                 [&](const event::SourceRead& source) { write("debug", "reads " + source.path); },
                 [&](const event::ArtifactPublished& artifact) { print_result(artifact); },
                 [&](const event::Failed& failed) {
                   write("error", failed.text);
                   stage_.reset();
                 },
                 [](const auto&) {},
             },
             event);
}

void Log::write(const char* level, const std::string& text) {
  const auto severity = spdlog::level::from_str(level);
  if (!logger_->should_log(severity)) return;
  clear_progress();
  if (as_json_) {
    const auto now = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
    Json line{{"time", std::format("{:%FT%TZ}", now)}, {"level", level}, {"message", text}};
    if (stage_)
      line.update({{"stage", stage_->use}, {"target", stage_->target.empty() ? Json() : Json(stage_->target)}});
    logger_->log(severity, dump(line));
    return;
  }
  const auto heading = severity >= spdlog::level::warn ? std::format("{}: ", level) : "";
  logger_->log(severity, printable(heading + (stage_ ? stage_label() + ": " : "") + text));
}

void Log::print_result(const event::ArtifactPublished& artifact) {
  if (!logger_->should_log(spdlog::level::info)) return;
  clear_progress();
  auto line = std::format("{}: {}, {}, verified: {}", artifact.path, artifact.format, format_bytes(artifact.bytes),
                          artifact.verified);
  for (const auto& [name, value] : artifact.measures) line += std::format(", {} {:.3g}", name, value);
  std::cout << printable(line) << '\n' << std::flush;
}

void Log::tick() {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - stage_start_;
  if (!shows_progress_ || !stage_ || elapsed.count() < 0.3) return;
  auto line = std::format("{:5.1f} s  {}", elapsed.count(), stage_label());
  if (!progress_.task.empty()) line += ": " + progress_.task;
  if (progress_.total > 0) {
    constexpr std::uint64_t width = 20;
    const std::string filled(std::min(width, width * progress_.done / progress_.total), '=');
    line += std::format(" [{:{}}] {}/{}", filled, width, progress_.done, progress_.total);
  }
  std::cerr << "\r\033[K" << printable(line.substr(0, terminal_width() - 1));
  is_progress_drawn_ = true;
}

void Log::clear_progress() {
  if (std::exchange(is_progress_drawn_, false)) std::cerr << "\r\033[K";
}

std::string Log::stage_label() const {
  const auto& stage = stage_.value();
  return stage.target.empty() ? stage.use : stage.target + "/" + stage.use;
}

}  // namespace kiln
