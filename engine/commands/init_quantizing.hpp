#pragma once

#include <kiln/model/model.hpp>

#include "cli/command_line.hpp"

namespace kiln::commands {

/// The options of each `quantize` stage in the best recipe for `--int8` or `--int4`, with comments.
Names quantizing_stages(const Model& model, const std::string& method, const Recipe& recipe, bool has_cache);

}  // namespace kiln::commands
