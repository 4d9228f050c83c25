#pragma once

#include <filesystem>
#include <string>

namespace kiln::commands {

/// Writes a plugin project into a new folder, whose last part names the stage. Returns the next steps.
std::string new_plugin(const std::filesystem::path& folder, const std::filesystem::path& private_folder);

}  // namespace kiln::commands
