#pragma once

#include <string>

#include <CLI/CLI.hpp>

namespace kiln {

/// Completes the commands and flags of `app`, and the names of stages. `shell` is "bash", "zsh" or "fish".
std::string completion_script(const CLI::App& app, const std::string& shell);

}  // namespace kiln
