#pragma once

// Finding the operators that apply a weight matrix, so that a kernel for its encoding can take their place.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <kiln/graph.hpp>

namespace kiln::graph {

/// An operator that applies weight matrices in a way that has a quantized form, however the capture spelled it.
struct KernelCall {
  enum class Kind : std::uint8_t { Linear, Recurrent, Cell, Embedding, EmbeddingBag };

  /// One of the weights that it applies.
  struct Matrix {
    std::string weight;
    std::int64_t output_axis = 0;  ///< 0 as in `nn.Linear`, 1 as in GPT-2's `Conv1D`.
    std::string bias;              ///< The weight that is added to the product, if one is.
  };

  Kind kind{};
  Node* node = nullptr;
  Value* input = nullptr;
  std::vector<Matrix> matrices;
  Value* addend = nullptr;  ///< What a linear layer adds to its product, if that is no plain bias.
  bool has_casts = false;   ///< Whether mixed precision stands between the weights and the operator.
};

/// Nothing unless the node is such an operator, and its matrices are weights of the model.
std::optional<KernelCall> match_kernel(Node* node, const Model& model);

/// The nodes that take a weight's values, seen through casts, transposes and lists. Reading its shape or type is no
/// use.
std::vector<Node*> consumers_of(Value* weight);

/// Rewrites what hides weights from `match_kernel` and from casts, chiefly the fused fast path of PyTorch's
/// transformers.
void expose_kernels(Model& model);

}  // namespace kiln::graph
