#pragma once

#include <map>
#include <string>

#include <kiln/graph.hpp>

#include "model/quantized_kernels.hpp"

namespace kiln {

/// Turns the masks and quantized values of a model's weights into TorchScript operators.
class RecordLowering {
 public:
  RecordLowering(const Model& model, Packing packing) : model_(model), packing_(packing) {}

  void lower(graph::Graph& graph);

  /// The attributes that the lowered graphs read in place of quantized weights. No call packs them anew.
  const std::map<std::string, c10::IValue>& packed() const { return packed_; }

 private:
  void lower_read(graph::Value* read, const Weight& weight);

  const Model& model_;
  Packing packing_;
  std::map<std::string, c10::IValue> packed_;
};

/// A weight's tensors under the names that PyTorch gives them: `weight_orig` and `weight_mask` if it is pruned.
std::vector<Weight> plain_weights(const Model& model);

}  // namespace kiln
