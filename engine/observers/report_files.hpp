#pragma once

#include <filesystem>
#include <vector>

#include <kiln/support/json.hpp>

#include "cli/command_line.hpp"

namespace kiln {

/// A file that `--report` or `--metrics` asks for.
struct ReportFile {
  std::filesystem::path path;
  bool is_metrics = false;

  const char* flag() const { return is_metrics ? "`--metrics`" : "`--report`"; }
  /// Whether writing it can lose nothing: there is no such file, or it holds only an earlier one of its kind.
  bool is_expendable() const;
  void write(const Json& report) const;
};

std::vector<ReportFile> report_files(const CommandLine& line);

}  // namespace kiln
