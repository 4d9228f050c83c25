#pragma once

#include <map>
#include <string>

#include <kiln/graph/encoding.hpp>

namespace kiln {

/// What its weights take before any encoding.
std::size_t float_bytes_of(const Model& model);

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
  void decode_at_each_use(graph::Value* read, const Weight& weight);
  graph::Value* insert_decoded(graph::Graph& graph, const Weight& weight);

  const Model& model_;
  graph::Purpose purpose_;
  /// A run of a large model holds only one decoded weight at a time.
  bool decodes_late_ = purpose_ == graph::Purpose::Running && float_bytes_of(model_) > std::size_t{1} << 30U;
  graph::Attributes attributes_;
};

/// The weights that are not encoded, under PyTorch's names: `weight_orig` and `weight_mask` for one that is pruned.
std::vector<Weight> plain_weights(const Model& model);

}  // namespace kiln
