#pragma once

#include <map>
#include <string>

#include <kiln/graph/encoding.hpp>

namespace kiln {

/// Turns the masks and encodings of a model's weights into TorchScript operators.
class RecordLowering {
 public:
  RecordLowering(const Model& model, graph::Purpose purpose) : model_(model), purpose_(purpose) {}

  void lower(graph::Graph& graph);

  /// What the lowered graphs read in place of encoded weights.
  const graph::Attributes& attributes() const { return attributes_; }

 private:
  void insert_kernels(graph::Graph& graph);
  void lower_read(graph::Value* read, const Weight& weight);
  graph::Value* insert_decoded(graph::Graph& graph, const Weight& weight);

  const Model& model_;
  graph::Purpose purpose_;
  graph::Attributes attributes_;
};

/// The weights that are not encoded, under PyTorch's names: `weight_orig` and `weight_mask` for one that is pruned.
std::vector<Weight> plain_weights(const Model& model);

}  // namespace kiln
