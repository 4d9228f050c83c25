#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace kiln::commands {

/// What `kiln inspect` prints: what a file holds and, given a checkpoint too, how its keys bind to that model.
std::string inspection(const std::filesystem::path& file, const std::optional<std::filesystem::path>& checkpoint,
                       bool as_json);

}  // namespace kiln::commands
