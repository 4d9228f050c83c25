#include "observers/report.hpp"

#include <algorithm>
#include <array>

#include <kiln/staging.hpp>

namespace kiln {
namespace {

constexpr int format_version = 1;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

auto severity(Status status) {
  static constexpr std::array order{Status::Ok, Status::TryLater, Status::Unverified, Status::Failed, Status::Invalid};
  return std::ranges::find(order, status) - order.begin();
}

}  // namespace

Report::Report()
    : json_({{"version", format_version},
             {"status", "ok"},
             {"error", nullptr},
             {"warnings", Json::array()},
             {"sources", Json::array()},
             {"stages", Json::array()},
             {"artifacts", Json::array()}}) {}

void Report::notify(const Event& event) {
  std::visit(Overloaded{
                 [&](const event::Message& message) {
                   if (message.level == Level::Warning) json_["warnings"].push_back(message.text);
                 },
                 [&](const event::StageStarted& stage) {
                   json_["stages"].push_back({{"use", stage.use},
                                              {"target", text_or_null(stage.target)},
                                              {"status", "ok"},
                                              {"seconds", 0},
                                              {"metrics", Json::object()}});
                   is_in_stage_ = true;
                   stage_start_ = std::chrono::steady_clock::now();
                 },
                 [&](const event::Metric& metric) { json_["stages"].back()["metrics"][metric.name] = metric.value; },
                 [&](const event::StageFinished& finished) {
                   json_["stages"].back()["seconds"] = finished.seconds;
                   is_in_stage_ = false;
                 },
                 [&](const event::SourceRead& source) {
                   json_["sources"].push_back({{"path", source.path}, {"hash", source.hash}});
                 },
                 [&](const event::ArtifactPublished& artifact) {
                   Json entry{{"path", artifact.path},
                              {"target", json_["stages"].back()["target"]},
                              {"format", artifact.format},
                              {"bytes", artifact.bytes},
                              {"sha256", artifact.sha256},
                              {"verified", artifact.verified},
                              {"verified_on", text_or_null(artifact.verified_on)},
                              {"error", nullptr},
                              {"drift", nullptr}};
                   for (const auto& [name, value] : artifact.measures) entry[name] = value;
                   json_["artifacts"].push_back(entry);
                 },
                 [&](const event::Failed& failed) { fail(failed); },
                 [](const auto&) {},
             },
             event);
}

void Report::fail(const event::Failed& failed) {
  if (severity(failed.status) > severity(status_)) status_ = failed.status;
  auto text = failed.text;
  if (std::exchange(is_in_stage_, false)) {
    Json& stage = json_["stages"].back();
    stage["status"] = "failed";
    stage["seconds"] = std::chrono::duration<double>(std::chrono::steady_clock::now() - stage_start_).count();
    text = stage["use"].get<std::string>() + ": " + text;
  }
  json_["status"] = "failed";
  json_["error"] = json_["error"].is_null() ? text : json_["error"].get<std::string>() + "\n" + text;
}

void Report::write(const std::filesystem::path& path) const {
  Json whole = json_;
  whole["jobs"] = Json::array({{{"matrix", Json::object()}, {"status", json_["status"]}, {"error", json_["error"]}}});
  const auto write_to = [&](const std::filesystem::path& file) { write_file(file, dump(whole, 2) + "\n"); };
  // A rename would replace a link such as /dev/stdout, or a pipe, and not write to it.
  if (std::filesystem::is_symlink(path) || std::filesystem::is_other(path)) {
    write_to(path);
    return;
  }
  Staging staging(path);
  write_to(staging.main_file());
  staging.publish();
}

}  // namespace kiln
