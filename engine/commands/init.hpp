#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <kiln/stage/events.hpp>

#include "cli/command_line.hpp"

namespace kiln::commands {

struct InitRequest {
  std::filesystem::path model;
  std::optional<std::filesystem::path> checkpoint;
  Recipe recipe;
};

/// What `kiln init` prints: a commented pipeline that runs as it is, wherever the model file says enough.
std::string first_pipeline(const InitRequest& request, Observer& observer);

}  // namespace kiln::commands
