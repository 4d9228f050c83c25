#pragma once

#include <string>
#include <vector>

#include "pt2/call_spec.hpp"
#include "pt2/formula.hpp"

namespace kiln::pt2 {

struct Asserted {
  const json* node = nullptr;
  Formula condition;  ///< Of variables such as "x.size(0)".
  std::string message;
};

/// The assertions among the nodes that depend only on the sizes of the inputs, and on inputs that are numbers.
std::vector<Asserted> assertions_on_inputs(const std::vector<const json*>& nodes, const std::vector<Leaf>& leaves);

}  // namespace kiln::pt2
