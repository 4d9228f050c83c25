#pragma once

// The places in a graph at which a last bit can change which values go on, and so the whole result.

#include <map>
#include <string>
#include <vector>

#include <kiln/graph/nodes.hpp>

namespace kiln::graph {

/// The tensor that settles what a node does: an operand that it compares, rounds or picks rows from, or else the
/// indices that it gives, since PyTorch leaves the order of equal values open.
struct Decision {
  Node* node = nullptr;
  Value* value = nullptr;

  bool is_order() const { return value->node() == node; }
};

/// Those that depend on the graph's arguments, by operator and then in order. Compression and the formats add none and
/// remove none, so each has the same place in every graph of one call.
std::map<std::string, std::vector<Decision>> decisions_in(Graph& graph);

}  // namespace kiln::graph
