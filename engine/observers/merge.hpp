#pragma once

#include "cli/command_line.hpp"

namespace kiln {

/// `kiln report merge`. Returns the status that one run of all the jobs would have had; a missing shard is a failure.
Status merge_reports(const CommandLine& line);

}  // namespace kiln
