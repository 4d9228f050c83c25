#pragma once

// The `adapter_config.json` that PEFT saves.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <kiln/support/text.hpp>

namespace kiln::load_checkpoint {

/// A number that patterns change for some layers. The first pattern that fits a layer counts.
struct ByLayer {
  double usual = 0;
  std::vector<std::pair<std::string, double>> patterns;

  double of(const std::string& layer) const;
};

/// What a merge needs to know. Layers are named as in the model that the adapter was trained on.
struct AdapterConfig {
  std::string base;
  ByLayer rank;
  ByLayer alpha;
  bool is_rank_stabilised = false;
  bool has_magnitudes = false;
  bool is_transposed = false;
  Names copied_layers;  ///< The endings of the names of those that were trained whole, each as a copy of its own.

  double scale_of(const std::string& layer) const;
  /// Whether a weight lies in one of the copied layers.
  bool is_copied(const std::string& weight) const;
};

/// Throws for any method but LoRA, and for a setting whose effect is unknown or cannot be merged.
AdapterConfig parse_adapter_config(std::string_view text, const std::string& source);

}  // namespace kiln::load_checkpoint
