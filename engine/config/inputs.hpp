#pragma once

#include <kiln/inputs.hpp>

#include "config/options.hpp"

namespace kiln {

/// Reads `[[input]]` and `[axes]`.
Inputs read_inputs(const Setting& document, OptionReader& reader);

}  // namespace kiln
