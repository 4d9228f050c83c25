#pragma once

#include "cli/command_line.hpp"

namespace kiln {

/// `kiln export`: captures into a new OUT.kiln, has `kiln init` write its pipeline, and runs that. The new OUT.kiln
/// takes the place of an earlier one only when OUT has been published, so that the two always belong together.
Status export_model(const CommandLine& line);

}  // namespace kiln
