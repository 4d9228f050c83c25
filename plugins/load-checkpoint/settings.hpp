#pragma once

// The configs that lie beside the weights.

#include <kiln/checkpoint/loading_rules.hpp>
#include <kiln/kiln.hpp>
#include <kiln/support/json.hpp>

namespace kiln::load_checkpoint {

/// JSON as Python writes it, whose `NaN` and `Infinity` come back as null. `source` names it in the error.
Json parse_config(std::string_view text, const std::string& source);

/// The folder in which a library saved these weights with their configs. A file of another name has none.
std::optional<std::filesystem::path> library_folder(const std::filesystem::path& checkpoint, const FileOpener& open);

/// Throws if the folder's configs give another value to a setting that the capture has baked in.
void require_same_settings(const std::filesystem::path& folder, const binding::LoadingRules& rules,
                           const Names& unwanted, const FileOpener& open);

/// Says which setting in a folder's files differs from the captured one. It is empty if none does.
std::string first_other_setting(const std::filesystem::path& folder,
                                const std::map<std::string, binding::Settings>& by_file, const FileOpener& open,
                                const Names& unwanted = {});

}  // namespace kiln::load_checkpoint
