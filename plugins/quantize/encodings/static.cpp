// The encoding of static int8. In ONNX it has the QDQ form: integers behind a DequantizeLinear, which runtimes fuse
// into the layer.
#include <format>

#include <kiln/onnx.hpp>
#include <kiln/onnx/tensors.hpp>

#include "encodings/quantization.hpp"
#include "libtorch/static_kernels.hpp"

namespace kiln::quantize {
namespace {

onnx::Value dequantized(const onnx::Value& values, const onnx::Value& scale, const onnx::Value& zero_point,
                        std::int64_t axis) {
  onnx::require_opset(13, "a scale for each channel");
  return onnx::emit("DequantizeLinear", {values, scale, zero_point}, {{"axis", axis}});
}

/// The distance between an activation's levels, if it has been rounded to some.
std::optional<double> step_of(const onnx::Value& activation) {
  const auto& builder = onnx::Builder::current();
  if (builder.operator_of(activation) != "DequantizeLinear") return std::nullopt;
  return builder.operands_of(activation).at(1).as_double();
}

/// Symmetric, with a scale for each output channel. Those may all be the same.
class StaticInt8 final : public Quantization {
 public:
  using Quantization::Quantization;

  std::string name() const override {
    return std::format("static int8 with scales along axis {}", scheme().channel_axis);
  }
  bool is_removable() const override { return false; }

  Parts encode(const at::Tensor& weight) const override {
    const auto scale = scales_for(weight);
    return {{"values", (weight / along_channels(scale, weight.dim())).round_().to(at::kChar)},
            {"scale", scale},
            {"zero_point", at::zeros_like(scale, at::kChar)}};
  }
  at::Tensor decode(const Parts& parts, at::IntArrayRef shape) const override {
    return parts.at("values").to(at::kFloat).mul_(along_channels(parts.at("scale"), std::ssize(shape)));
  }
  Parts after_pruning(const Parts& parts, const at::Tensor& /*pruned*/, const at::Tensor& mask) const override {
    return with_zeros(parts, mask);
  }

  void insert_kernels(graph::Graph& graph, const Model& model, graph::Purpose /*purpose*/,
                      graph::Attributes& attributes) const override {
    lower_static_int8(graph, model, attributes);
  }

  onnx::Value emit_decoded(const onnx::EncodedWeight& weight) const override {
    const auto& parts = weight.parts;
    return dequantized(parts.at("values"), parts.at("scale"), parts.at("zero_point"), scheme().channel_axis);
  }

  /// The matrix is transposed before it is dequantized, so that nothing stands between that and the product.
  onnx::Value emit_linear(const onnx::EncodedLayer& layer) const override {
    if (!step_of(layer.input) || layer.output_axis != scheme().channel_axis) return {};
    const auto& parts = layer.weight.parts;
    const auto values = layer.output_axis == 0 ? transpose(parts.at("values")) : parts.at("values");
    const auto matrix = dequantized(values, parts.at("scale"), parts.at("zero_point"), 1);
    const auto bias = emit_bias(layer);
    // Runtimes fuse a bias only in Gemm, which takes only matrices.
    if (layer.input.rank() == 2)
      return onnx::emit("Gemm",
                        bias.exists() ? onnx::Values{layer.input, matrix, bias} : onnx::Values{layer.input, matrix});
    const auto product = onnx::emit("MatMul", {layer.input, matrix});
    return bias.exists() ? product + bias : product;
  }

  /// The bias is added to the sums of integer products, so it is counted in their step.
  onnx::Value emit_bias(const onnx::EncodedLayer& layer) const override {
    const auto input_step = step_of(layer.input);
    const auto bias = onnx::tensor_of(layer.bias);
    if (!input_step || !bias.defined() || bias.dim() != 1) return layer.bias;
    const auto steps = onnx::tensor_of(layer.weight.parts.at("scale")).mul(*input_step);
    const auto counted = (bias.to(at::kDouble) / steps).round().clamp(-(1 << 30), 1 << 30).to(at::kInt);
    const auto& name = layer.bias.facts().data->weight;
    return dequantized(onnx::constant_of(counted, name), onnx::constant_of(steps, part_name(name, "scale")),
                       onnx::constant_of(at::zeros_like(counted), part_name(name, "zero_point")), 0);
  }

 private:
  /// Without VNNI, x86 kernels add the products of two neighbouring weights in 16 bits, which saturate with no error.
  /// So the sum of any two neighbours must fit 8 bits too. They are neighbours with the input channels last.
  at::Tensor scales_for(const at::Tensor& weight) const {
    const auto rows = weight.transpose(0, scheme().channel_axis).movedim(1, -1).flatten(1);
    auto reach = at::maximum(rows.abs(), (rows + rows.roll(1, 1)).abs()).amax(1);
    if (scheme().kind == Scheme::Kind::StaticPerTensor) reach = reach.max().expand_as(reach);
    // A channel that is all but zero would have a step too fine for its bias to fit 32 bits.
    return (reach.clamp_min(reach.max() * 1e-4) / 127).clamp_min(least_scale);
  }

  at::Tensor along_channels(const at::Tensor& scale, std::int64_t rank) const {
    std::vector<std::int64_t> shape(rank, 1);
    shape[scheme().channel_axis] = -1;
    return scale.reshape(shape);
  }
};

class StaticLowerings final : public onnx::Lowerings {
 public:
  void add_to(onnx::Table& table) const override {
    table.add("kiln::requantize", [](const onnx::Call& call) {
      const auto scale = as_tensor(cast(call.tensor("scale"), onnx::Type::Float));
      const auto zero = as_tensor(cast(call.tensor("zero_point"), onnx::Type::UInt8));
      return onnx::emit("DequantizeLinear",
                        {onnx::emit("QuantizeLinear", {call.tensor("self"), scale, zero}), scale, zero});
    });
  }
};

}  // namespace

std::shared_ptr<const Quantization> static_encoding(const Scheme& scheme) {
  return std::make_shared<StaticInt8>(scheme);
}

KILN_ONNX_LOWERINGS(StaticLowerings, "static int8")

}  // namespace kiln::quantize
