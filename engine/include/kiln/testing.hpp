#pragma once

// Tests a plugin by running it in a real pipeline, in the test's own process.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/stage/context.hpp>
#include <kiln/support/error.hpp>

namespace kiln::testing {

/// What a pipeline did to the tiny model.
struct Trial {
  Model before;
  Model after;
  Literal::Table metrics;  ///< Of the stages given.
  Names warnings;
  /// Where the pipeline lay, and so where a `save` among the stages has written. It goes away with the last copy.
  std::filesystem::path folder;
  std::shared_ptr<const void> owner;  ///< Keeps the folder, and the stages that `after` may refer to.
};

/// Loads the tiny model, runs some `[[stage]]` tables on it, and saves and verifies the result. Throws `kiln::Error` as
/// `kiln run` would fail. Plugins are found through KILN_PLUGIN_PATH, which `kiln_add_plugin_test` sets.
///
/// The model takes `x` of shape ["batch", 8], and has the linear layers `hidden` (16 by 8) and `head` (4 by 16).
Trial run_on_tiny_model(std::string_view stages);

}  // namespace kiln::testing
