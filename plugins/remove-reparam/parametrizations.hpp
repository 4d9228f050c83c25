#pragma once

#include <kiln/model/model.hpp>

namespace kiln {

/// The weights that `torch.nn.utils.parametrize` computes in the model's graphs, by their plain names.
Names parametrized_weights(const Model& model);

/// Runs the parametrizations of such weights, whatever they are, and stores the results in their place.
void fold_parametrizations(Model& model, const EntryPoint& entry, const Names& names);

}  // namespace kiln
