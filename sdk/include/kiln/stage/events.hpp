#pragma once

// What a run tells its observers, such as the log and the report.

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <kiln/support/error.hpp>
#include <kiln/support/literal.hpp>

namespace kiln {

/// How much a message matters.
enum class Level : std::uint8_t { Debug, Info, Warning };

namespace event {

/// A line for the log.
struct Message {
  Level level{};
  std::string text;
};

/// `total` is zero where the amount of work is unknown.
struct Progress {
  std::string task;
  std::uint64_t done = 0;
  std::uint64_t total = 0;
};

/// Comes before any event of the stage. `target` is empty for a shared one.
struct StageStarted {
  std::string use;
  std::string target;
};

/// A figure for the running stage's entry in the report.
struct Metric {
  std::string name;
  Literal value;
};

/// Ends the running stage, which has succeeded.
struct StageFinished {
  double seconds = 0;
};

/// A file that the result depends on, as it is first opened.
struct SourceOpened {
  std::string path;
  std::string stamp;  ///< Its `change_stamp`.
};

/// Comes by the end of the stage that opened the file, since hashing goes on beside the stage.
struct SourceRead {
  std::string path;
  std::string hash;
};

/// A file that was looked for, and would have changed the result.
struct SourceAbsent {
  std::string path;
};

/// The result stands only while a source is no older than this.
struct AgeLimited {
  std::string path;
  double seconds = 0;
};

/// A temporary folder that must not outlive the run, even if the run crashes.
struct StagingOpened {
  std::string path;
};

/// A file or folder that has been verified and is now in its place.
struct ArtifactPublished {
  std::string path;
  std::string format;
  std::uint64_t bytes = 0;
  std::string sha256;    ///< Empty unless the observer wants it.
  std::string verified;  ///< "outputs", "structure", "weights" or "no"
  std::string verified_on;
  std::vector<std::pair<std::string, double>> measures;  ///< Such as "error" and "drift".
  std::vector<std::string> side_files;
  std::string hash;                  ///< The main file's `content_hash`, if that is known.
  std::vector<std::string> accepts;  ///< Its `accepted_sizes`, if it runs and has examples.
  std::string proof;                 ///< "full" or "known graph". Empty if it was not verified.
};

/// A graph that `--print-after` asked for, as it is after the stage or the step of this name.
struct Listing {
  std::string after;
  std::vector<std::string> lines;
};

/// Ends the running stage, if there is one.
struct Failed {
  Status status{};
  std::string text;
};

}  // namespace event

/// Anything that an observer is told.
using Event = std::variant<event::Message, event::Progress, event::StageStarted, event::Metric, event::StageFinished,
                           event::SourceRead, event::StagingOpened, event::ArtifactPublished, event::Failed,
                           event::SourceAbsent, event::AgeLimited, event::SourceOpened, event::Listing>;

/// Watches a run from outside, which keeps logging, timing and reports out of the stages.
class Observer {
 public:
  virtual ~Observer() = default;
  /// Is called for each event, in order, on the thread that runs the stages.
  virtual void notify(const Event& event) = 0;
  /// Whether it reads that digest of an artifact, which on some CPUs takes longer than writing it.
  virtual bool wants_sha256() const { return true; }
};

}  // namespace kiln
