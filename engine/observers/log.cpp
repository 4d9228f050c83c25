#include "observers/log.hpp"

#include <algorithm>
#include <format>
#include <iostream>

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <kiln/support/text.hpp>

namespace kiln {
namespace {

const char* name_of(Level level) { return level == Level::Debug ? "debug" : level == Level::Info ? "info" : "warning"; }

std::size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string Place::prefix() const {
  const auto within_job = !stage                  ? ""
                          : stage->target.empty() ? stage->use + ": "
                                                  : stage->target + "/" + stage->use + ": ";
  return (job.empty() ? "" : job + ": ") + within_job;
}

Log::Log(Level least_level, bool as_json)
    : logger_(spdlog::stderr_logger_st("kiln")),
      as_json_(as_json),
      shows_progress_(::isatty(STDERR_FILENO) == 1 && !as_json && least_level != Level::Warning) {
  logger_->set_pattern("%v");
  logger_->set_level(spdlog::level::from_str(name_of(least_level)));
}

void Log::write(const char* level, const Place& place, const std::string& text) {
  const auto severity = spdlog::level::from_str(level);
  if (!logger_->should_log(severity)) return;
  clear_progress();
  if (as_json_) {
    const auto now = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
    Json line{{"time", std::format("{:%FT%TZ}", now)}, {"level", level}, {"message", text}};
    if (const auto& stage = place.stage)
      line.update({{"stage", stage->use}, {"target", stage->target.empty() ? Json() : Json(stage->target)}});
    if (!place.matrix.empty()) line["matrix"] = Literal{place.matrix};
    logger_->log(severity, dump(line));
    return;
  }
  const auto heading = severity >= spdlog::level::warn ? std::format("{}: ", level) : "";
  logger_->log(severity, printable(heading + place.prefix() + text));
}

void Log::print_result(const std::string& line) {
  if (logger_->should_log(spdlog::level::info)) print(line);
}

void Log::print(const std::string& line) {
  clear_progress();
  std::cout << printable(line) << '\n' << std::flush;
}

void Log::tick() {
  if (!shows_progress_ || !activity_) return;
  const auto& [place, start, progress] = *activity_;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (elapsed.count() < 0.3) return;
  auto line = std::format("{:5.1f} s  {}{}", elapsed.count(), place.prefix(), progress.task);
  if (progress.total > 0) {
    constexpr std::uint64_t width = 20;
    const std::string filled(std::min(width, width * progress.done / progress.total), '=');
    line += std::format(" [{:{}}] {}/{}", filled, width, progress.done, progress.total);
  }
  std::cerr << "\r\033[K" << printable(line.substr(0, terminal_width() - 1));
  is_progress_drawn_ = true;
}

void Log::clear_progress() {
  if (std::exchange(is_progress_drawn_, false)) std::cerr << "\r\033[K";
}

void JobLog::notify(const Event& event) {
  std::visit(Overloaded{
                 [&](const event::Message& message) { log_.write(name_of(message.level), place_, message.text); },
                 [&](const event::Progress& progress) {
                   if (place_.stage) log_.show({{place_, stage_start_, progress}});
                 },
                 [&](const event::StageStarted& started) {
                   place_.stage = started;
                   stage_start_ = std::chrono::steady_clock::now();
                   log_.show({{place_, stage_start_}});
                 },
                 [&](const event::StageFinished& finished) {
                   end_stage("info", std::format("done in {:.2f} s", finished.seconds));
                 },
                 [&](const event::SourceOpened& source) { log_.write("debug", place_, "reads " + source.path); },
                 [&](const event::ArtifactPublished& artifact) {
                   auto line = std::format("{}: {}, {}, verified: {}", artifact.path, artifact.format,
                                           format_bytes(artifact.bytes), artifact.verified);
                   for (const auto& [name, value] : artifact.measures) {
                     if (!name.starts_with("reference_")) line += std::format(", {} {:.3g}", name, value);
                   }
                   log_.print_result(line);
                 },
                 [&](const event::Listing& listing) {
                   Names heading{place_.job, place_.stage ? place_.stage->target : "", "after " + listing.after};
                   std::erase(heading, "");
                   log_.print(std::format("# {}\n{}\n", join(heading, ": "), join(listing.lines, "\n")));
                 },
                 [&](const event::Failed& failed) { end_stage("error", failed.text); },
                 [](const auto&) {},
             },
             event);
}

void JobLog::recall(const Record& record) {
  log_.write("info", place_, "up to date");
  for (const auto& [stage, text] : record.warnings) log_.write("warning", {place_.job, place_.matrix, stage}, text);
  for (const auto& artifact : record.artifacts) log_.print_result(display(artifact.result.path) + ": up to date");
}

void JobLog::end_stage(const char* level, const std::string& text) {
  log_.write(level, place_, text);
  place_.stage.reset();
  log_.show({});
}

}  // namespace kiln
