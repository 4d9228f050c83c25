#pragma once

#include <filesystem>
#include <vector>

namespace kiln {

/// The built-in plugins' folder, the paths asked for, and those of KILN_PLUGIN_PATH.
std::vector<std::filesystem::path> plugin_search_path(const std::filesystem::path& private_folder,
                                                      const std::vector<std::filesystem::path>& asked_for);

/// The shared libraries in a folder, in order. Beside plugins, they may be the libraries that those link.
std::vector<std::filesystem::path> libraries_in(const std::filesystem::path& folder);

}  // namespace kiln
