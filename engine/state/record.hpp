#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <kiln/stage/events.hpp>
#include <kiln/support/json.hpp>

namespace kiln {

/// Where in the run state the proofs of graphs are remembered.
inline constexpr const char* proofs_folder = "proofs";

/// What decides a job's result, short of the files that it reads.
struct Fingerprint {
  std::string options;                          ///< Empty in a record that was withdrawn.
  std::map<std::string, std::string> programs;  ///< The hash of each binary, by its file's name.
};

/// What a job's last success depended on, and what it left. Paths are absolute.
struct Record {
  struct File {
    std::string path;
    std::string hash;  ///< Empty if there was none.
  };
  struct Artifact {
    std::string target;
    event::ArtifactPublished result;
  };
  struct Warning {
    event::StageStarted stage;
    std::string text;
  };
  /// How far the training had come, where the job picked its checkpoint by time.
  struct Progress {
    std::vector<std::string> picked;
    std::int64_t step = -1;  ///< As the checkpoint itself says, if it does.
  };

  Fingerprint fingerprint;
  std::vector<File> sources;
  std::vector<File> outputs;
  std::vector<event::AgeLimited> age_limits;
  std::vector<Artifact> artifacts;
  std::vector<std::string> locks;
  std::vector<Warning> warnings;
  Progress progress;
};

/// Throws if the file is missing, damaged or of a later version. That costs only a rerun.
Record read_record(const std::filesystem::path& path);
void write_record(const std::filesystem::path& path, const Record& record);
/// Makes a refused job run again, and any other that writes one of its files from the same sources. Their records stay,
/// since those also tell which checkpoint is published.
void withdraw_records(const std::filesystem::path& own_path, const Record& refused);

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fingerprint, options, programs)

namespace event {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageStarted, use, target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AgeLimited, path, seconds)
// Older records have no `accepts` and no `proof`.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ArtifactPublished, path, format, bytes, sha256, verified, verified_on,
                                                measures, side_files, accepts, proof)
}  // namespace event

}  // namespace kiln
