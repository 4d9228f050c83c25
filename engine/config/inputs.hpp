#pragma once

#include <kiln/model/inputs.hpp>

#include "config/options.hpp"

namespace kiln {

/// Reads `[[input]]` and `[axes]`.
Inputs read_inputs(const Setting& document, OptionReader& reader);

/// Reads a stage's own inputs: tables like `[[input]]`, or one table of literal values.
Inputs read_stage_inputs(const Setting& stage, const std::string& key, OptionReader& reader);

}  // namespace kiln
