#pragma once

#include <map>
#include <set>

#include <kiln/compression.hpp>

namespace kiln::prune {

struct CoupledRequest {
  /// Gives a score for each slice of a weight along an axis.
  std::function<at::Tensor(const Weight&, std::int64_t)> importance;
  std::set<std::string> weights;  ///< The layers whose output channels are to be pruned.
  Amount amount;
  std::int64_t round_to = 1;
};

/// New masks by weight, which take each pruned channel out of every layer that makes or reads it.
std::map<std::string, at::Tensor> coupled_masks(const Model& model, const CoupledRequest& request,
                                                const Context& context);

}  // namespace kiln::prune
