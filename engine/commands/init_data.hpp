#pragma once

#include <filesystem>
#include <string>

#include <kiln/kiln.hpp>

namespace kiln::commands {

/// The options of an `evaluate` stage that suit the model's outputs and what the data has. Throws if they do not fit.
std::string evaluation_options(const Model& model, const std::string& method, const std::filesystem::path& data);

}  // namespace kiln::commands
