#pragma once

#include <filesystem>
#include <functional>

namespace kiln {

/// Offers the registry what a plugin, or each plugin in a folder, provides. A plugin is loaded on its first use.
void discover_plugins(const std::filesystem::path& path);

/// Has `announce` called before a library's code first runs, and with an empty path after, to place the blame for a
/// crash.
void watch_loading(std::function<void(const std::filesystem::path&)> announce);

/// Loads a library for the rest of the process: a tensor's deleter or an exception may point into it at any time.
void load_library(const std::filesystem::path& path);

}  // namespace kiln
