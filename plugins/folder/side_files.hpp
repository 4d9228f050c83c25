#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include <kiln/kiln.hpp>

namespace kiln::folder {

/// Writes the config, tokenizer and processor into `destination`. Each comes from the first of the checkpoint's folders
/// that has it, or else from `fallback`.
void write_side_files(const Context& context, const std::vector<std::filesystem::path>& checkpoint_folders,
                      const std::optional<std::filesystem::path>& fallback, const std::filesystem::path& destination);

}  // namespace kiln::folder
