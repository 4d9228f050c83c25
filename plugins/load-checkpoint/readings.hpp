#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stored_weights.hpp"

namespace kiln::load_checkpoint {

/// One way to take a checkpoint for the model's weights, and how well it fits.
struct Reading {
  std::string key;
  std::string prefix;
  std::string model_prefix;

  StoredWeights stored;
  std::map<std::string, Recipe> recipes;  ///< By the model's names.
  Names missing;
  Names unexpected;
  Names mis_shaped;  ///< Sentences, with both shapes.
  Names ignored;     ///< Entries outside the prefix.

  /// As a pipeline would choose it: `key = "state_dict", prefix = "model."`
  std::string options() const;
};

struct Search {
  std::optional<std::string> key;
  std::optional<std::string> prefix;
  Literal::Table renames;
  const Reading* taken = nullptr;  ///< A reading not to find again.
  bool is_partial = false;         ///< Whether a part of the weights will do.
};

/// The one reading that fits or, failing that, the closest. Throws if several fit, or none has any weight.
Reading find_reading(const Datum& checkpoint, const Model& model, const Search& search);

/// Whether a checkpoint must have the weight. TorchScript forgets which buffers were not persistent.
bool is_required(const Weight& weight);

}  // namespace kiln::load_checkpoint
