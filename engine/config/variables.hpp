#pragma once

#include "config/document.hpp"

namespace kiln {

/// Applies `--set` assignments to `[vars]`, then replaces each `${name}` in the rest of the document.
void substitute_variables(Setting& document, const Names& assignments, Diagnostics& diagnostics);

}  // namespace kiln
