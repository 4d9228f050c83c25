#pragma once

#include <string>

#include <kiln/json.hpp>

namespace kiln::tools {

/// What `kiln inspect --json` prints, as tables.
std::string inspection_text(const Json& inspection);

}  // namespace kiln::tools
