#include "observers/report_files.hpp"

#include <kiln/support/mapped_file.hpp>

#include "observers/metrics.hpp"
#include "observers/report.hpp"

namespace kiln {

bool ReportFile::is_expendable() const {
  if (!places::is_visible(path) || !places::is_file(path) || path.native().starts_with("/dev/")) return true;
  const auto file = map_file(path);
  const auto start = file.view.substr(0, 256);
  if (start.empty()) return true;
  if (is_metrics) return start.starts_with("# HELP kiln_");
  return start.starts_with("<!DOCTYPE html>") ||
         (start.starts_with('{') && start.find("\"exit_status\"") != std::string::npos);
}

void ReportFile::write(const Json& report) const {
  if (is_metrics) {
    write_metrics(path, report);
  } else {
    write_report(path, report);
  }
}

std::vector<ReportFile> report_files(const CommandLine& line) {
  std::vector<ReportFile> files;
  if (line.metrics) files.push_back({*line.metrics, /*is_metrics=*/true});
  for (const auto& path : line.report_paths) files.push_back({path});
  return files;
}

}  // namespace kiln
