#pragma once

#include <filesystem>
#include <functional>
#include <vector>

namespace kiln {

/// Offers the registry what a plugin, or each plugin in a folder, provides. A plugin is loaded on its first use.
void discover_plugins(const std::filesystem::path& path);

/// The same for the built-in plugins, which lie beside this library, for some more, and for KILN_PLUGIN_PATH.
void discover_installed_plugins(const std::vector<std::filesystem::path>& more);

/// Has `announce` called before a library's code first runs, and with an empty path after, to place the blame for a
/// crash.
void watch_loading(std::function<void(const std::filesystem::path&)> announce);

/// Loads a library for the rest of the process: a tensor's deleter or an exception may point into it at any time.
void load_library(const std::filesystem::path& path);

/// Loads the user's own operators, which take precedence over those of the installed plugins.
void load_operator_libraries(const std::vector<std::filesystem::path>& libraries);

}  // namespace kiln
