#pragma once

#include <string>

#include <kiln/kiln.hpp>

#include "cli/command_line.hpp"

namespace kiln::commands {

/// The options of an `evaluate` stage that suit the model's outputs and the recipe's data. Empty if none would.
std::string evaluation_options(const Model& model, const std::string& method, const Recipe& recipe,
                               bool is_postprocessed);

}  // namespace kiln::commands
