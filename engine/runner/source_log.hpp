#pragma once

#include <filesystem>
#include <future>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <kiln/stage/events.hpp>
#include <kiln/support/mapped_file.hpp>

#include "document/known_hashes.hpp"

namespace kiln {

/// Opens the files that a job reads, tells the observer of each, and notices if one changes.
class SourceLog {
 public:
  SourceLog(Observer& observer, KnownHashes known) : observer_(observer), known_(std::move(known)) {}

  Bytes open(const std::filesystem::path& path);
  bool exists(const std::filesystem::path& path);

  /// The files that have been opened since the last `report_hashes`, for the first time or not.
  const std::set<std::filesystem::path>& lately_opened() const { return lately_opened_; }
  /// Waits for the hash of a file that has been opened.
  const std::string& hash_of(const std::filesystem::path& path) const { return hashes_.at(path).get(); }

  /// Waits for the hashes that were begun as files were opened, and reports them.
  void report_hashes();
  /// Throws, with the status TryLater, if any file has changed since it was opened.
  void require_unchanged();

 private:
  void require_unchanged(const std::filesystem::path& source) const;

  Observer& observer_;
  KnownHashes known_;
  std::map<std::filesystem::path, std::string> stamps_;
  std::map<std::filesystem::path, std::shared_future<std::string>> hashes_;
  std::vector<std::filesystem::path> unreported_;
  std::set<std::filesystem::path> lately_opened_;
};

}  // namespace kiln
