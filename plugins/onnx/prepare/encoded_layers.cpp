// Lets the encoding of a weight say how a layer computes with it.
#include <algorithm>

#include "ops/families.hpp"
#include "prepare/evaluator.hpp"

namespace kiln::onnx {

Value Evaluator::run_encoded_layer(graph::Node* node) {
  using Kind = graph::KernelCall::Kind;
  const auto call = graph::match_kernel(node, setting_.model);
  if (!call || (call->kind != Kind::Linear && call->kind != Kind::Embedding)) return {};
  const auto& matrix = call->matrices.front();
  const auto* stored = weights_.encoded(matrix.weight);
  if (!stored) return {};

  const auto present = [&](const IValue& value) { return to_value(aliases_.read(value)); };
  const auto input = present(resolved(values_.at(call->input)));
  if (call->kind == Kind::Embedding) {
    const auto rows = stored->encoding->emit_rows(stored->weight, within(input, stored->weight.shape.front()));
    return rows.exists() ? cast(rows, present(weights_.attribute(matrix.weight)).type()) : rows;
  }
  EncodedLayer layer{input, stored->weight, matrix.output_axis};
  if (!matrix.bias.empty()) layer.bias = present(weights_.attribute(matrix.bias));
  if (call->addend) layer.bias = present(resolved(values_.at(call->addend)));
  const auto result = stored->encoding->emit_linear(layer);
  return result.exists() ? cast(result, input.type()) : result;
}

void Evaluator::encode_bias_of_convolution(const graph::Node* node, IValues& operands) {
  static const Names convolutions{"conv1d", "conv2d", "conv3d", "convolution", "_convolution", "_convolution_mode"};
  if (std::ranges::count(convolutions, graph::aten_name(node)) == 0 || operands.at(2).isNone()) return;
  if (graph::constant_argument(node, "transposed").value_or(false) != false) return;
  const auto name = graph::attribute_name(graph::before_casts(node->input(1)));
  if (const auto* stored = name ? weights_.encoded(*name) : nullptr)
    operands[2] =
        from_value(stored->encoding->emit_bias({to_value(operands[0]), stored->weight, 0, to_value(operands[2])}));
}

}  // namespace kiln::onnx
