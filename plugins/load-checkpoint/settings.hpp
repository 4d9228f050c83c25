#pragma once

#include <kiln/checkpoint/loading_rules.hpp>
#include <kiln/kiln.hpp>

namespace kiln::load_checkpoint {

/// Throws if the folder's `config.json` gives another value to a setting that the capture has baked in.
void require_same_settings(const std::filesystem::path& folder, const binding::LoadingRules& rules,
                           const Names& unwanted, const FileOpener& open);

}  // namespace kiln::load_checkpoint
