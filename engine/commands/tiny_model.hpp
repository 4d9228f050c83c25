#pragma once

#include <filesystem>

namespace kiln::commands {

/// Writes the model that new plugins and the test kit start from: two linear layers, with its inputs recorded.
void write_tiny_model(const std::filesystem::path& path);

}  // namespace kiln::commands
