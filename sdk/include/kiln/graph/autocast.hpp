#pragma once

// Mixed precision in a graph, as `amp-init` and the autocast regions of an exported program need it.

#include <cstdint>

#include <kiln/graph/nodes.hpp>

namespace kiln::graph {

/// The type in which an operator computes under mixed precision.
enum class Precision : std::uint8_t {
  AsGiven,
  Reduced,
  Full,
  FullInside,  ///< Computes in float32, and returns the type of its input.
  LikeSelf,    ///< Its other operands take the type of its first.
};

/// What `torch.autocast` does with the operator on the CPU, with casts added where it needs operands of one type.
Precision autocast_precision(const Node* node);

/// Puts casts around a node. They leave integers and float64 alone.
void compute_in(Node* node, Precision precision, at::ScalarType reduced);

/// A float32 tensor in the reduced type, or a reduced one in float32. Tensors in containers are cast too.
Value* insert_cast(Value* value, at::ScalarType dtype);

/// Whether the model's own code chose the node's precision, in an autocast region.
bool has_chosen_precision(const Node* node);
/// Notes that for a node, so that `amp-init` leaves it as it is.
void mark_chosen_precision(Node* node);

}  // namespace kiln::graph
