#pragma once

#include <kiln/kiln.hpp>
#include <kiln/loading_rules.hpp>

namespace kiln::load_checkpoint {

/// Throws if the folder's `config.json` gives another value to a setting that the capture has baked in.
void require_same_settings(const std::filesystem::path& folder, const binding::LoadingRules& rules,
                           const Names& unwanted, const FileOpener& open);

}  // namespace kiln::load_checkpoint
