#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include <kiln/kiln.hpp>

namespace kiln::load_checkpoint {

/// A checkpoint's entries under the names that the model would use.
using StoredWeights = std::map<std::string, const Datum*>;

/// How to get one of the model's weights from a checkpoint.
struct Recipe {
  Names keys;                                                         ///< The first has the weight's shape.
  std::function<at::Tensor(const std::vector<at::Tensor>&)> combine;  ///< Empty if the first key is the weight.
};

/// Looks for a weight under its own name, under an older spelling, or pruned, weight-normed or spectral-normed.
std::optional<Recipe> find_recipe(const std::string& name, const StoredWeights& stored, std::string_view layer_type);

at::Tensor follow(const Recipe& recipe, const StoredWeights& stored);

}  // namespace kiln::load_checkpoint
