#include "observers/report_files.hpp"

#include <fstream>

#include "observers/metrics.hpp"
#include "observers/report.hpp"

namespace kiln {

bool ReportFile::is_expendable() const {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return true;
  if (std::filesystem::is_empty(path) || path.native().starts_with("/dev/")) return true;
  std::string start(256, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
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
