#pragma once

#include <string>

#include <kiln/support/json.hpp>

namespace kiln::commands {

/// What `kiln inspect --json` prints, as tables.
std::string inspection_text(const Json& inspection);

}  // namespace kiln::commands
