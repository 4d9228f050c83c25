#include "observers/report.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include <kiln/staging.hpp>

#include "observers/html.hpp"

namespace kiln {
namespace {

constexpr std::array report_lists{"warnings", "sources", "stages", "artifacts"};

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Status worse(Status a, Status b) {
  static constexpr std::array order{Status::Ok, Status::TryLater, Status::Unverified, Status::Failed, Status::Invalid};
  return std::ranges::find(order, a) < std::ranges::find(order, b) ? b : a;
}

JobReport::JobReport(const Job& job) : matrix_(job.matrix), label_(job.matrix.empty() ? "" : job.label() + ": ") {
  for (const auto* list : report_lists) lists_[list] = Json::array();
}

void JobReport::notify(const Event& event) {
  std::visit(
      Overloaded{
          [&](const event::Message& message) {
            if (message.level == Level::Warning) lists_["warnings"].push_back(label_ + message.text);
          },
          [&](const event::StageStarted& stage) {
            lists_["stages"].push_back({{"use", stage.use},
                                        {"target", text_or_null(stage.target)},
                                        {"job", 0},
                                        {"status", "ok"},
                                        {"seconds", 0},
                                        {"metrics", Json::object()}});
            is_in_stage_ = true;
            stage_start_ = std::chrono::steady_clock::now();
          },
          [&](const event::Metric& metric) { lists_["stages"].back()["metrics"][metric.name] = metric.value; },
          [&](const event::StageFinished& finished) {
            lists_["stages"].back()["seconds"] = finished.seconds;
            is_in_stage_ = false;
          },
          [&](const event::SourceRead& source) {
            lists_["sources"].push_back({{"path", source.path}, {"hash", source.hash}});
          },
          [&](const event::ArtifactPublished& artifact) { add_artifact(artifact, lists_["stages"].back()["target"]); },
          [&](const event::Failed& failed) { fail(failed); },
          [](const auto&) {},
      },
      event);
}

void JobReport::finish() {
  is_finished_ = true;
  seconds_ = seconds_since(start_);
}

void JobReport::recall(const Record& record) {
  is_finished_ = is_up_to_date_ = true;
  for (const auto& warning : record.warnings) notify(event::Message{Level::Warning, warning.text});
  for (const auto& [path, hash] : record.sources) {
    if (!hash.empty()) notify(event::SourceRead{display(path), hash});
  }
  for (auto [target, result] : record.artifacts) {
    result.path = display(result.path);
    add_artifact(result, text_or_null(target));
  }
}

Json JobReport::json() const {
  Json whole = lists_;
  const auto error = join(errors_, "\n");
  whole["exit_status"] = status_;
  whole["error"] = text_or_null(error.empty() ? "" : label_ + error);
  whole["jobs"].push_back({{"matrix", Literal{matrix_}},
                           {"status", status_ != Status::Ok ? "failed"
                                      : is_up_to_date_      ? "up-to-date"
                                                            : "ok"},
                           {"error", text_or_null(error)},
                           {"exit_status", status_},
                           {"seconds", seconds_}});
  return whole;
}

void JobReport::add_artifact(const event::ArtifactPublished& artifact, const Json& target) {
  Json entry{{"path", artifact.path},
             {"target", target},
             {"job", 0},
             {"format", artifact.format},
             {"bytes", artifact.bytes},
             {"sha256", artifact.sha256},
             {"verified", artifact.verified},
             {"verified_on", text_or_null(artifact.verified_on)},
             {"proof", text_or_null(artifact.proof)},
             {"accepts", artifact.accepts},
             {"error", nullptr},
             {"drift", nullptr}};
  for (const auto& [name, value] : artifact.measures) entry[name] = value;
  lists_["artifacts"].push_back(entry);
}

void JobReport::fail(const event::Failed& failed) {
  status_ = worse(status_, failed.status);
  errors_.push_back(failed.text);
  if (!std::exchange(is_in_stage_, false)) return;
  Json& stage = lists_["stages"].back();
  stage["status"] = "failed";
  stage["seconds"] = seconds_since(stage_start_);
  errors_.back() = stage["use"].get<std::string>() + ": " + failed.text;
}

void Report::fail_unfinished() {
  const auto cause = own_.status() == Status::Ok ? Status::Failed : own_.status();
  for (auto& job : jobs_) {
    if (!job.is_finished()) job.notify(event::Failed{cause, "it was not run"});
  }
}

Status Report::status() const {
  auto status = own_.status();
  for (const auto& job : jobs_) status = worse(status, job.status());
  return status;
}

bool Report::has_error(const std::string& text) const {
  const auto error = json()["error"];
  return error.is_string() && error.get<std::string>().find(text) != std::string::npos;
}

Json Report::json() const {
  std::vector parts{own_.json()};
  // A pipeline that could not be read is its own one job.
  if (!jobs_.empty() || own_.status() == Status::Ok) parts.front()["jobs"].clear();
  for (const auto& job : jobs_) {
    parts.push_back(job.json());
    if (!job.is_finished() && own_.status() != Status::Ok)
      parts.back()["error"] = nullptr;  // The run's error says why.
  }
  auto whole = joined_reports(parts);
  whole.update({{"name", name_},
                {"shard", shard_ ? Json{{"index", shard_->index}, {"count", shard_->count}} : Json()},
                {"seconds", seconds_since(start_)}});
  return whole;
}

void write_report(const std::filesystem::path& path, const Json& report) {
  const bool is_page = path.extension() == ".html" || path.extension() == ".htm";
  replace_file(path, is_page ? report_page(report) : dump(report, 2) + "\n");
}

Json joined_reports(const std::vector<Json>& parts) {
  std::map<std::string, Json::array_t> lists;
  std::set<std::string> sources;
  auto status = Status::Ok;
  Names errors;
  for (const auto& part : parts) {
    status = worse(status, part.at("exit_status"));
    if (part.at("error").is_string() && std::ranges::count(errors, part["error"].get<std::string>()) == 0)
      errors.push_back(part["error"]);
    for (const std::string list : report_lists) {
      for (auto entry : part.at(list)) {
        if (entry.contains("job")) entry["job"] = entry["job"].get<std::size_t>() + lists["jobs"].size();
        if (list != "sources" || sources.insert(dump(entry)).second) lists[list].push_back(std::move(entry));
      }
    }
    std::ranges::copy(part.at("jobs"), std::back_inserter(lists["jobs"]));
  }
  const auto is_up_to_date = [](const Json& job) { return job.at("status") == "up-to-date"; };
  const bool did_nothing = !lists["jobs"].empty() && std::ranges::all_of(lists["jobs"], is_up_to_date);
  Json whole{{"version", report_version},
             {"status", status != Status::Ok ? "failed"
                        : did_nothing        ? "up-to-date"
                                             : "ok"},
             {"exit_status", status},
             {"error", text_or_null(join(errors, "\n"))}};
  for (const auto* list : report_lists) whole[list] = lists[list];
  whole["jobs"] = lists["jobs"];
  return whole;
}

}  // namespace kiln
