#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <kiln/stage/stage.hpp>

#include "document/jobs.hpp"
#include "document/secrets.hpp"

namespace kiln {

/// Where the plan has put a stage.
struct Placement {
  EntryPoint entry;
  std::optional<Inputs> inputs;  ///< The examples from here on, if the stage gives new ones.
  bool is_published_later = false;
};

/// One use of a stage.
struct Step {
  /// Loads the stage's plugin if need be.
  explicit Step(std::string name);

  /// The paths of the options that it declares to read, or to write.
  std::vector<std::filesystem::path> paths(Option::Access access) const;

  std::string use;
  std::shared_ptr<Stage> stage;
  std::shared_ptr<Declaration> declaration = std::make_shared<Declaration>();
  Literal::Table options;  ///< Those that the pipeline sets.
  Placement placement;
  std::vector<std::filesystem::path> absent_files;  ///< Those that its check looked for.
  Names shown;                                      ///< The steps within it that `--print-after` may name.
  Span span;
  bool has_threshold = false;  ///< Whether its check provided "threshold", as a gate that can fail does.
};

struct Target {
  std::string name;
  std::vector<Step> steps;
};

/// A checked pipeline, without what is disabled or was not asked for.
struct Plan {
  std::string name;
  std::uint64_t seed = 0;
  Inputs inputs;
  std::string examples_as_written;  ///< The settings from which the example inputs follow.
  std::vector<Inputs> wrappers;     ///< The inputs of each enclosing stage in the file, whether or not it runs.
  std::vector<std::filesystem::path> op_libraries;
  std::vector<Step> shared;
  std::vector<Target> targets;
  /// Every file that an enabled stage reads, in any target, and the pipeline's own.
  std::vector<std::filesystem::path> sources;
  Secrets secrets;
  Names printed;  ///< The stages, and steps within them, after which the graph is printed.

  std::vector<std::filesystem::path> paths(Option::Access access) const;
  /// The destinations that its stages give `Staging`.
  std::vector<std::filesystem::path> staged_paths() const;
};

/// Throws one Error, of status Invalid, that shows every mistake.
Plan make_plan(Job job, const Names& print_after = {});

}  // namespace kiln
