#include "observers/metrics.hpp"

#include <chrono>
#include <cmath>
#include <format>
#include <map>

#include <kiln/staging.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/text.hpp>

namespace kiln {
namespace {

constexpr auto last_success_metric = "kiln_last_success_timestamp_seconds";

std::string label(const char* name, const std::string& value) {
  std::string escaped;
  for (const char letter : printable(value))
    escaped += letter == '\n'                    ? "\\n"
               : letter == '"' || letter == '\\' ? std::string{'\\', letter}
                                                 : std::string{letter};
  return std::format("{}=\"{}\"", name, escaped);
}

double previous_success(const std::filesystem::path& path) {
  if (!places::is_file(path)) return 0;
  for (const auto& line : split(map_file(path).view, '\n')) {
    if (line.starts_with(last_success_metric)) return std::strtod(line.c_str() + line.rfind(' ') + 1, nullptr);
  }
  return 0;
}

/// The labels of each series, and the entry of the report that has its values.
using Series = std::map<std::string, Json>;

std::string gauge(const char* name, const char* help, const Series& series, const char* field) {
  auto text = std::format("# HELP {0} {1}\n# TYPE {0} gauge\n", name, help);
  for (const auto& [labels, entry] : series) {
    if (!entry.value(field, Json()).is_number()) continue;
    const double value = entry[field];
    text += std::format("{}{{{}}} {}\n", name, labels, std::isinf(value) ? "+Inf" : std::format("{}", value));
  }
  return text;
}

}  // namespace

void write_metrics(const std::filesystem::path& path, const Json& report) {
  auto labels = label("pipeline", report["name"]);
  if (!report["shard"].is_null()) labels += "," + label("shard", dump(report["shard"]["index"]));
  const auto now = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  const Series run{{labels,
                    {{"now", now},
                     {"success", report["exit_status"] == 0 ? now : previous_success(path)},
                     {"exit_status", report["exit_status"]},
                     {"seconds", report["seconds"]}}}};
  Series jobs;
  for (const auto& job : report["jobs"]) {
    if (!job["matrix"].empty()) jobs[labels + "," + label("matrix", dump(job["matrix"]))] = job;
  }
  Series artifacts;
  for (const auto& artifact : report["artifacts"]) artifacts[labels + "," + label("path", artifact["path"])] = artifact;

  replace_file(
      path, gauge(last_success_metric, "When a run last succeeded or found everything up to date; 0 if none has.", run,
                  "success") +
                gauge("kiln_last_run_timestamp_seconds", "When the last run ended.", run, "now") +
                gauge("kiln_exit_status", "The exit status of the last run.", run, "exit_status") +
                gauge("kiln_duration_seconds", "How long the last run took.", run, "seconds") +
                gauge("kiln_job_exit_status", "The exit status of each job of a sweep.", jobs, "exit_status") +
                gauge("kiln_artifact_bytes", "The size of each artifact.", artifacts, "bytes") +
                gauge("kiln_artifact_error", "The distance of each artifact from its model.", artifacts, "error") +
                gauge("kiln_artifact_drift", "The distance of each artifact from the reference.", artifacts, "drift"));
}

}  // namespace kiln
