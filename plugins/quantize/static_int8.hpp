#pragma once

// Static int8 in a graph: `kiln::requantize` rounds an activation to 256 levels, and a layer with a static weight
// between two of those is an integer kernel. Each format has its own operators for that.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <kiln/graph.hpp>

namespace kiln::quantize {

/// An activation's levels stand for `(level - zero_point) * scale`.
struct Levels {
  double scale = 1;
  std::int64_t zero_point = 0;
  bool is_signed = false;  ///< Whether ONNX counts them from -128, and not from 0.

  /// The 256 that span a range, and have zero among them.
  static Levels spanning(double low, double high);
  /// The same with zero in the middle, as TensorRT requires.
  static Levels symmetric(double low, double high);
  /// The values of the first and the last, as a column.
  at::Tensor ends() const;
  bool operator==(const Levels&) const = default;
};

graph::Value* insert_requantize(graph::Graph& graph, graph::Value* activation, Levels levels);
/// Nothing unless the node is a `kiln::requantize`.
std::optional<Levels> levels_of(const graph::Node* node);

/// A float32 convolution or linear layer of the model's own weights.
struct StaticCall {
  graph::Node* node = nullptr;
  std::size_t input = 0;  ///< The position of the activation among the node's inputs.
  std::string weight;
  std::int64_t output_axis = 0;
  std::string bias;  ///< Empty if it has none.
  // Empty for a linear layer.
  std::vector<std::int64_t> stride;
  std::vector<std::int64_t> padding;
  std::vector<std::int64_t> dilation;
  std::int64_t groups = 1;
};

std::optional<StaticCall> match_static_call(graph::Node* node, const Model& model);

/// Whether a node is a ReLU or its like, which may stand between a layer and the levels of its result.
bool is_clamp(const graph::Node* node);

/// The only node that takes a tensor's values, if there is just one. Reading its shape is no use.
graph::Node* sole_user(const graph::Value* tensor);

}  // namespace kiln::quantize
