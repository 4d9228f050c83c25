#pragma once

#include <kiln/graph/static_int8.hpp>

#include "prepare/terms.hpp"

namespace kiln::onnx {

/// A static layer's weight and bias in the QDQ form: integers behind a DequantizeLinear, which runtimes fuse into the
/// layer.
struct StaticWeights {
  /// Nothing unless the node is such a layer.
  static std::optional<StaticWeights> of(graph::Node* node, const Model& model);

  /// The whole of a linear layer. The matrix is stored as ONNX multiplies it, so that no Transpose hides it.
  Value linear(const Value& input) const;

  graph::StaticCall call;
  Value weight;
  Value bias;
};

}  // namespace kiln::onnx
