#pragma once

#include <kiln/checkpoint/binding.hpp>

namespace kiln::binding {

/// Looks for a weight under its own name, under an older spelling, or pruned, weight-normed or spectral-normed.
std::optional<Recipe> find_recipe(const std::string& name, const StoredWeights& stored, const std::string& layer,
                                  const StatedForms& forms);

}  // namespace kiln::binding
