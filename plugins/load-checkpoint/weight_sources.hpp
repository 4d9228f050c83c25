#pragma once

// The checkpoints and the adapter that the weights of one run come from.

#include <filesystem>
#include <optional>
#include <vector>

#include "adapter/adapter.hpp"

namespace kiln::load_checkpoint {

struct WeightSources {
  std::vector<std::filesystem::path> checkpoints;
  std::optional<std::filesystem::path> adapter;

  /// The folders that a library saved them in, the latest first.
  std::vector<std::filesystem::path> folders(const FileOpener& open) const;
  /// The file that the training wrote last. Nothing if the weights are the model file's own.
  std::optional<std::filesystem::path> latest_file(const FileOpener& open) const;
};

/// Whether the model file has the weights that a folder has now.
using HasWeightsOf = std::function<bool(const std::filesystem::path&)>;

/// Throws unless the model file's own weights are the ones to publish, or to merge this adapter into. An adapter that
/// `stands_for_checkpoint` must name them as its base, since the pipeline has not said so.
void require_own_weights_to_suit(const std::optional<Adapter>& adapter, bool stands_for_checkpoint,
                                 const binding::LoadingRules& rules, const HasWeightsOf& has_weights_of);

/// Whether the folder that the model file awaits has other weights now than at the capture.
bool was_overwritten(const std::filesystem::path& folder, const binding::LoadingRules& rules);

}  // namespace kiln::load_checkpoint
