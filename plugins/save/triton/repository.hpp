#pragma once

// A model's folder in the repository of a Triton server.

#include <set>

#include "destination.hpp"

namespace kiln::save::triton {

void check_options(Review& review, const std::string& format, bool is_versioned, bool is_verified);

/// The config and the labels for a staged file that is to be published at `path`. Any that the user has edited is left
/// out, and it throws if that does not suit the file.
Settings settings_for(const Context& context, const std::filesystem::path& staged, const std::filesystem::path& path);

/// The versions that a model's config names as those to serve.
std::set<std::uint64_t> pinned_versions(const std::filesystem::path& model_folder);

}  // namespace kiln::save::triton
