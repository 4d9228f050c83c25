#pragma once

#include <filesystem>
#include <future>
#include <map>
#include <string>
#include <vector>

#include <kiln/stage/events.hpp>
#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// Opens the files that a job reads, tells the observer of each, and notices if one changes.
class SourceLog {
 public:
  explicit SourceLog(Observer& observer) : observer_(observer) {}

  Bytes open(const std::filesystem::path& path);
  bool exists(const std::filesystem::path& path);

  /// Waits for the hashes that were begun as files were opened, and reports them.
  void report_hashes();
  /// Throws, with the status TryLater, if any file has changed since it was opened.
  void require_unchanged();

 private:
  void require_unchanged(const std::filesystem::path& source) const;

  Observer& observer_;
  std::map<std::filesystem::path, std::string> stamps_;
  std::vector<std::pair<std::filesystem::path, std::future<std::string>>> unreported_hashes_;
};

}  // namespace kiln
