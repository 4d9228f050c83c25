#pragma once

#include <kiln/model/inputs.hpp>

#include "config/options.hpp"

namespace kiln {

/// Reads `[[input]]` and `[axes]`.
Inputs read_inputs(const Setting& document, OptionReader& reader);

/// The axes that their shapes name, each once.
Names axes_named_in(const std::vector<InputSpec>& specs);

/// Reports the entries of `[axes]` that no input can have. `of_wrappers` has the inputs of each enclosing stage, which
/// are empty where it gives none. The run must then check those axes that only a file can name.
void review_axes(const Setting& document, const std::vector<Inputs>& of_wrappers, Inputs& inputs,
                 Diagnostics& diagnostics);

/// Reads a stage's own inputs: tables like `[[input]]`, or one table of literal values.
Inputs read_stage_inputs(const Setting& stage, const std::string& key, OptionReader& reader);

}  // namespace kiln
