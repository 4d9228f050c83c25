#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "document/jobs.hpp"
#include "document/known_hashes.hpp"
#include "state/record.hpp"

namespace kiln {

/// Tells whether jobs are up to date, by replaying their records. It needs neither LibTorch nor a plugin.
class Freshness {
 public:
  /// `programs` are kiln's own binaries, and the files and folders in which it looks for plugins.
  Freshness(std::vector<std::filesystem::path> programs, bool wants_sha256)
      : programs_(std::move(programs)), wants_sha256_(wants_sha256) {}

  Fingerprint fingerprint(const Job& job);

  /// The record if it still holds, or else why the job must run.
  std::variant<Record, std::string> judge(const std::filesystem::path& record_path, const Fingerprint& now);

  /// Those of the sources that judging has read, so that a run need not read them again.
  KnownHashes take_hashes() { return std::exchange(lately_hashed_, {}); }

 private:
  const std::string& hash_of(const std::filesystem::path& path);
  void require_unchanged(const Record& record, const Fingerprint& now);
  void add_sha256(Record& record, const std::filesystem::path& record_path);

  std::vector<std::filesystem::path> programs_;
  bool wants_sha256_;
  std::map<std::filesystem::path, std::string> hashes_;  ///< The jobs of a sweep share most of their files.
  KnownHashes lately_hashed_;
};

/// The name of a job's record. Runs with other targets or `--set` values each keep their own.
std::string record_name(const Job& job, Names assignments);

}  // namespace kiln
