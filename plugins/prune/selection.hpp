#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <kiln/stage/declaration.hpp>

namespace kiln::prune {

/// The elements or slices of one weight, ranked.
struct Candidates {
  at::Tensor scores;
  at::Tensor kept;  ///< Boolean, of the same shape.
};

/// Drops the lowest-scored `amount` of what is still kept, over all the groups together. Of equal scores the first go.
/// `what` names the candidates in an error.
void drop_lowest(std::vector<Candidates>& groups, const Amount& amount, const std::string& what);

}  // namespace kiln::prune
