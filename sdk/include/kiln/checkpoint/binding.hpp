#pragma once

// How the keys of a checkpoint bind to the weights of a model.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <kiln/checkpoint/loading_rules.hpp>
#include <kiln/files/datum.hpp>
#include <kiln/files/state_dict.hpp>
#include <kiln/model/model.hpp>

namespace kiln::binding {

/// A checkpoint's entries under the names that the model would use.
using StoredWeights = std::map<std::string, const Datum*>;

/// How to get one of the model's weights from a checkpoint.
struct Recipe {
  Names keys;                                                         ///< The first has the weight's shape.
  std::function<at::Tensor(const std::vector<at::Tensor>&)> combine;  ///< Empty if the first key is the weight.
};

/// The weight that a recipe makes of the stored tensors.
at::Tensor follow(const Recipe& recipe, const StoredWeights& stored);

/// One way to take a checkpoint for the model's weights, and how well it fits.
struct Reading {
  std::string key;
  std::string prefix;
  std::string model_prefix;

  StoredWeights stored;
  std::map<std::string, std::string> spellings;  ///< The checkpoint's own key for each of those.
  std::map<std::string, Recipe> recipes;         ///< By the model's names.
  Names missing;
  Names unexpected;
  Names mis_shaped;               ///< Sentences, with both shapes.
  Names ignored;                  ///< Entries outside the prefix.
  bool has_placeholders = false;  ///< Whether a tensor of the wrong shape is empty.
  StoredWeights extra_state;
  /// By the model's names. Nothing for a whole module, whose layers are all of the present version.
  std::optional<LayerVersions> versions;

  /// As a pipeline would choose it: `key = "state_dict", prefix = "model."`
  std::string options() const;
};

/// What a pipeline says of the reparametrizations that a checkpoint's keys leave open. Layers are given as globs.
struct StatedForms {
  Names weight_norm;
  Literal::Table spectral_norm_dim;
};

/// What is known of a checkpoint before its reading is looked for.
struct Search {
  std::optional<std::string> key;
  std::optional<std::string> prefix;
  Literal::Table renames;
  const Reading* taken = nullptr;  ///< A reading not to find again.
  bool is_partial = false;         ///< Whether a part of the weights will do.
  Names unwanted;                  ///< Globs of the keys to pass over.
  StatedForms forms;
};

/// The one reading that fits or, failing that, the closest. Throws if several fit, or none has any weight.
Reading find_reading(const Datum& checkpoint, const Model& model, const Search& search);

/// Whether a checkpoint must have the weight. TorchScript forgets which buffers were not persistent.
bool is_required(const Weight& weight);

/// The other buffers that a reading lacks, less those that the model file says are not persistent.
Names missing_buffers(const Model& model, const Reading& reading);

/// Makes `missing` what the model's own code would miss, as far as the model file tells.
void apply_rules(const Model& model, const LoadingRules& rules, Reading& reading);

}  // namespace kiln::binding
