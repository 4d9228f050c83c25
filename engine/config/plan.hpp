#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <kiln/stage.hpp>

#include "config/diagnostics.hpp"

namespace kiln {

/// One use of a stage.
struct Step {
  /// Loads the stage's plugin if need be.
  explicit Step(std::string name);

  std::string use;
  std::shared_ptr<Stage> stage;
  std::shared_ptr<Declaration> declaration = std::make_shared<Declaration>();
  Literal::Table options;  ///< Those that the pipeline sets.
  EntryPoint entry;
  std::optional<Inputs> inputs;  ///< The examples from here on, if it gives new ones.
  Span span;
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
  std::vector<std::filesystem::path> op_libraries;
  std::vector<Step> shared;
  std::vector<Target> targets;
};

struct PlanRequest {
  std::filesystem::path pipeline;
  Names assignments;  ///< "name=value"
  Names targets;      ///< Empty for all.
};

/// Throws one Error, of status Invalid, that shows every mistake.
Plan make_plan(const PlanRequest& request);

}  // namespace kiln
