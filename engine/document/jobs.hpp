#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "document/document.hpp"
#include "document/glob.hpp"

namespace kiln {

struct JobRequest {
  std::filesystem::path pipeline;  ///< "-" for standard input.
  Names assignments;               ///< "name=value"
  Names targets;                   ///< Empty for all.
  /// Hears of each path in the pipeline's `plugins` before any pattern is matched, for which one may have the store.
  std::function<void(const std::filesystem::path&)> on_plugin;
};

/// A pipeline for one combination of `[matrix]`, with its variables replaced. Making one needs no plugin.
struct Job {
  std::filesystem::path pipeline;  ///< Absolute.
  Names targets;
  Setting document;
  Diagnostics diagnostics;  ///< The mistakes so far, which planning reports with its own.
  Literal::Table matrix;    ///< With paths as the report gives them.
  /// The same on every machine and in every working directory, and whatever other jobs there are.
  std::string identity;
  Names newest;  ///< The paths that its variables picked by time.
  std::vector<Pick> picks;

  std::string name() const;
  /// The files and folders in its `plugins`.
  std::vector<std::filesystem::path> plugins() const;
  /// "amount = 0.5", or nothing outside a sweep.
  std::string label() const;
  bool is_in_shard(std::size_t index, std::size_t count) const;
};

/// At least one. The last entry of `[matrix]` varies fastest.
std::vector<Job> read_jobs(const JobRequest& request);
/// The same, given the pipeline's text.
std::vector<Job> parse_jobs(std::string_view text, const JobRequest& request);

}  // namespace kiln
