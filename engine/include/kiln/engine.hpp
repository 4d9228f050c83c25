#pragma once

// Runs pipelines in the caller's process. It never forks, so a crash in a stage is the caller's crash.

#include <filesystem>
#include <string>
#include <vector>

#include <kiln/stage/context.hpp>

namespace kiln {

struct RunRequest {
  std::filesystem::path pipeline;
  Names assignments;  ///< As `--set` takes them: "name=value".
  Names targets;      ///< Empty for all.
  std::vector<std::filesystem::path> plugin_paths;
};

/// Where one target ended, or the pipeline if it has none.
struct Outcome {
  std::string target;
  Context context;
  std::shared_ptr<const void> stages;  ///< Keeps them alive, since a model's rewrites may refer to them.
  Literal::Table matrix;               ///< Its job, in a sweep.
};

/// Runs every job, up to date or not, and throws the first failure as an `Error`. The observer must outlive the
/// outcomes. Plugins stay loaded, and LibTorch's seed is set, for the whole process: call it from one thread at a time.
std::vector<Outcome> run_pipeline(const RunRequest& request, Observer& observer);
std::vector<Outcome> run_pipeline(const RunRequest& request);

}  // namespace kiln
