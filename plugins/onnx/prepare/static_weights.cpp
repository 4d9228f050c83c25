#include "prepare/static_weights.hpp"

#include <ATen/ATen.h>

#include <kiln/onnx/arithmetic.hpp>

namespace kiln::onnx {
namespace {

Value dequantized(const at::Tensor& integers, const at::Tensor& scales, std::int64_t axis, const std::string& name) {
  return emit("DequantizeLinear",
              {constant_of(integers, name), constant_of(scales, name + "_scale"),
               constant_of(at::zeros_like(scales, integers.scalar_type()), name + "_zero_point")},
              {{"axis", axis}});
}

}  // namespace

std::optional<StaticWeights> StaticWeights::of(graph::Node* node, const Model& model) {
  const auto call = graph::match_static_call(node, model);
  const auto levels = call ? graph::levels_of(node->input(call->input)->node()) : std::nullopt;
  if (!levels) return std::nullopt;
  const auto& quantized = model.weight(call->weight).quantized;
  if (!quantized || !quantized->scheme.is_static()) return std::nullopt;

  require_opset(13, "a scale for each channel");
  const auto scales = quantized->scales.flatten();
  const std::int64_t axis = call->stride.empty() ? 1 : 0;
  StaticWeights stored{*call,
                       dequantized(quantized->values.transpose(axis, call->output_axis), scales, axis, call->weight)};
  if (call->bias.empty()) return stored;
  // The bias is added to the sums of integer products, so it is counted in their step.
  const auto steps = scales.mul(levels->scale);
  const auto counted = (model.weight(call->bias).effective().to(at::kDouble) / steps).round();
  stored.bias = dequantized(counted.clamp(-(1 << 30), 1 << 30).to(at::kInt), steps, 0, call->bias);
  return stored;
}

Value StaticWeights::linear(const Value& input) const {
  // Runtimes fuse a bias only in Gemm, which takes only matrices.
  if (input.rank() == 2) return emit("Gemm", bias.exists() ? Values{input, weight, bias} : Values{input, weight});
  const auto product = emit("MatMul", {input, weight});
  return bias.exists() ? product + bias : product;
}

}  // namespace kiln::onnx
