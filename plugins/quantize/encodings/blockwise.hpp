#pragma once

#include <cstdint>

#include <kiln/graph/encoding.hpp>
#include <kiln/onnx/encoding.hpp>

#include "blocks/rounding.hpp"

namespace kiln::quantize {

/// How a weight is stored in blocks, which run along its input channels.
struct Blocks {
  std::int64_t bits = 4;
  std::int64_t size = 32;
  bool rounds_inputs = true;  ///< Whether ONNX Runtime may multiply in int8.
  std::int64_t output_axis = 0;
};

/// Its parts are laid out as `MatMulNBits` takes them. With 4 bits, the first of two numbers has the low half of a
/// byte.
class Blockwise final : public kiln::Encoding, public graph::Encoding, public onnx::Encoding {
 public:
  explicit Blockwise(const Blocks& blocks) : blocks_(blocks) {}

  const Blocks& blocks() const { return blocks_; }
  Parts parts_of(const RoundedBlocks& rounded) const;

  std::string name() const override;
  Parts encode(const at::Tensor& weight) const override;
  at::Tensor decode(const Parts& parts, at::IntArrayRef shape) const override;
  Parts after_pruning(const Parts& parts, const at::Tensor& pruned, const at::Tensor& mask) const override;

  graph::Value* insert_decoded(graph::Graph& graph, const std::map<std::string, graph::Value*>& parts,
                               at::IntArrayRef shape) const override;

  onnx::Value emit_decoded(const onnx::EncodedWeight& weight) const override;
  onnx::Value emit_linear(const onnx::EncodedLayer& layer) const override;
  onnx::Value emit_rows(const onnx::EncodedWeight& table, const onnx::Value& indices) const override;

 private:
  RoundedBlocks unpacked(const Parts& parts) const;
  /// The sizes of the weight with its output channels first.
  std::vector<std::int64_t> turned(at::IntArrayRef shape) const;
  std::int64_t row_length(at::IntArrayRef shape) const;

  Blocks blocks_;
};

}  // namespace kiln::quantize
