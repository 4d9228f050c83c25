#pragma once

#include <filesystem>

#include <kiln/support/json.hpp>

#include "triton/interface.hpp"

namespace kiln::save::triton {

/// Why Triton would not load a new version, or would serve it wrongly, with a config that the user has written.
/// `path` is that of `save`.
Names objections_to(const Json& config, const Interface& interface, const std::filesystem::path& path);

/// The model's tensor that an entry of the config's `input` or `output` stands for, or null.
const Tensor* tensor_named_by(const Json& entries, std::size_t index, const Interface& interface, bool is_input);

}  // namespace kiln::save::triton
