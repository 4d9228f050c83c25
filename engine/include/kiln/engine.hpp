#pragma once

// Runs pipelines in the caller's process. It never forks, so a crash in a stage is the caller's crash.

#include <filesystem>
#include <string>
#include <vector>

#include <kiln/stage/context.hpp>

namespace kiln {

/// What `kiln run` takes on its command line.
struct RunRequest {
  std::filesystem::path pipeline;
  Names assignments;  ///< As `--set` takes them: "name=value".
  Names targets;      ///< Empty for all.
  std::vector<std::filesystem::path> plugin_paths;
  Names print_after;  ///< The observer gets an `event::Listing` after each.
};

/// Where one target ended, or the pipeline if it has none.
struct Outcome {
  std::string target;
  const Context& context;
  std::shared_ptr<const void>
      owner;              ///< Keeps the context alive, and the stages, to which a model's rewrites may refer.
  Literal::Table matrix;  ///< Its job, in a sweep.
};

/// Runs every job, up to date or not, and throws the first failure as an `Error`. The observer must outlive the
/// outcomes. Plugins stay loaded, and LibTorch's seed is set, for the whole process: call it from one thread at a time.
std::vector<Outcome> run_pipeline(const RunRequest& request, Observer& observer);
/// The same, with nobody watching.
std::vector<Outcome> run_pipeline(const RunRequest& request);

}  // namespace kiln
