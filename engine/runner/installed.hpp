#pragma once

#include <filesystem>
#include <vector>

namespace kiln {

/// Discovers the built-in plugins, which lie beside this library, some more, and those of KILN_PLUGIN_PATH.
void discover_installed_plugins(const std::vector<std::filesystem::path>& more);

/// Loads the user's own operators, which take precedence over those of the installed plugins.
void load_operator_libraries(const std::vector<std::filesystem::path>& libraries);

}  // namespace kiln
