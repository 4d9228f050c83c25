#pragma once

#include <filesystem>
#include <vector>

#include <kiln/checkpoint/loading_rules.hpp>
#include <kiln/kiln.hpp>

namespace kiln::load_checkpoint {

/// What the model file records, as far as it holds for a checkpoint in these folders, the first of which counts most.
Conventions conventions_for(const Bytes& model_file, const std::vector<std::filesystem::path>& folders,
                            const binding::LoadingRules& rules, const FileOpener& open);

/// The names in a file that has one on each line.
Names read_labels(const std::filesystem::path& path, const FileOpener& open);

}  // namespace kiln::load_checkpoint
