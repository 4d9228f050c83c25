#pragma once

#include <set>
#include <string>

#include <kiln/graph.hpp>

namespace kiln::amp {

/// Which operators compute in which type.
struct CastPlan {
  at::ScalarType reduced{};
  std::set<std::string> full_layers;      ///< Their own operators compute in float32.
  std::set<std::string> reduced_weights;  ///< Those that are stored in the reduced type.
};

/// Puts the casts in a graph. Its float inputs and outputs stay float32.
void insert_casts(graph::Graph& graph, const CastPlan& plan);

/// The largest finite value of a floating-point type.
double largest_in(at::ScalarType dtype);

}  // namespace kiln::amp
