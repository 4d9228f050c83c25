#pragma once

#include <map>
#include <string>
#include <vector>

#include <kiln/graph.hpp>

namespace kiln::quantize {

/// A convolution or linear layer that PyTorch had packed for its kernels.
struct PackedLayer {
  std::string weight;
  std::string bias;  ///< Empty if it has none.
  std::vector<std::int64_t> stride;
  std::vector<std::int64_t> padding;
  std::vector<std::int64_t> dilation;
  std::vector<std::int64_t> output_padding;
  std::int64_t groups = 1;
  bool is_transposed = false;
};

using PackedLayers = std::map<std::string, PackedLayer>;

/// The attribute that a value reads, or a name for it if it is the constant of a frozen model. Otherwise empty.
std::string packed_name(const graph::Value* packed);

/// Gives the model a weight and a bias for each packed layer that the graph calls, and lists those by `packed_name`.
/// The weights keep their integers in an encoding, or else become floats.
PackedLayers unpack_layers(graph::Graph& graph, Model& model, bool keeps_integers);

}  // namespace kiln::quantize
