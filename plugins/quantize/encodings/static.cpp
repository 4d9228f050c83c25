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

bool is_on_levels(const onnx::Value& activation) {
  return onnx::Builder::current().operator_of(activation) == "DequantizeLinear";
}

/// The bias is added to the sums of integer products, so it is counted in their step. Signed activations are for
/// TensorRT, which takes a bias only in float.
onnx::Value counted_bias(const onnx::EncodedLayer& layer) {
  const auto bias = onnx::tensor_of(layer.bias);
  if (!is_on_levels(layer.input) || !bias.defined() || bias.dim() != 1) return layer.bias;
  const auto rounded = onnx::Builder::current().operands_of(layer.input);
  const auto input_step = rounded.at(1).as_double();
  if (!input_step || rounded.front().type() == onnx::Type::Int8) return layer.bias;
  const auto steps = onnx::tensor_of(layer.weight.parts.at("scale")).mul(*input_step);
  const auto counted = (bias.to(at::kDouble) / steps).round().clamp(-(1 << 30), 1 << 30).to(at::kInt);
  const auto& name = layer.bias.facts().data->weight;
  return dequantized(onnx::constant_of(counted, name), onnx::constant_of(steps, part_name(name, "scale")),
                     onnx::constant_of(at::zeros_like(counted), part_name(name, "zero_point")), 0);
}

/// With a scale for each output channel. Those may all be the same.
class StaticInt8 final : public Quantization {
 public:
  using Quantization::Quantization;

  std::string name() const override {
    return std::format("static int8 with scales along axis {}", scheme().channel_axis);
  }
  bool is_removable() const override { return false; }

  Parts encode(const at::Tensor& weight) const override {
    const auto rows = weight.transpose(0, scheme().channel_axis).movedim(1, -1).flatten(1);
    const auto scale = scales_that_cannot_saturate(rows, scheme().kind == Scheme::Kind::StaticPerTensor);
    return {{"values", (weight / along_channels(scale, weight.dim())).round_().to(at::kChar)},
            {"scale", scale},
            {"zero_point", at::zeros_like(scale, at::kChar)}};
  }
  at::Tensor decode(const Parts& parts, at::IntArrayRef shape) const override {
    const auto part = [&](const char* name) { return along_channels(parts.at(name), std::ssize(shape)); };
    return parts.at("values").to(at::kFloat).sub_(part("zero_point")).mul_(part("scale"));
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
  onnx::Value emit_linear(const onnx::EncodedLayer& layer) const override {
    const bool fits = is_on_levels(layer.input) && layer.output_axis == scheme().channel_axis;
    return fits ? emit_static_linear(layer) : onnx::Value();
  }
  onnx::Value emit_bias(const onnx::EncodedLayer& layer) const override { return counted_bias(layer); }

 private:
  at::Tensor along_channels(const at::Tensor& scale, std::int64_t rank) const {
    std::vector<std::int64_t> shape(rank, 1);
    shape[scheme().channel_axis] = -1;
    return scale.reshape(shape);
  }
};

}  // namespace

std::shared_ptr<const Quantization> static_encoding(const Scheme& scheme) {
  return std::make_shared<StaticInt8>(scheme);
}

// Without VNNI, x86 kernels add the products of two neighbouring weights in 16 bits, which saturate with no error. So
// the sum of any two neighbours must fit 8 bits too.
at::Tensor scales_that_cannot_saturate(const at::Tensor& rows, bool is_one_for_all) {
  auto reach = at::maximum(rows.abs(), (rows + rows.roll(1, 1)).abs()).amax(1);
  if (is_one_for_all) reach = reach.max().expand_as(reach);
  // A channel that is all but zero would have a step too fine for its bias to fit 32 bits.
  return (reach.clamp_min(reach.max() * 1e-4) / 127).clamp_min(least_scale);
}

onnx::Value emit_requantized(const onnx::Value& activation, const Levels& levels) {
  const auto scale = onnx::scalar(onnx::Type::Float, levels.scale);
  const auto zero = levels.is_signed ? onnx::scalar(onnx::Type::Int8, levels.zero_point - 128)
                                     : onnx::scalar(onnx::Type::UInt8, levels.zero_point);
  return onnx::emit("DequantizeLinear", {onnx::emit("QuantizeLinear", {activation, scale, zero}), scale, zero});
}

// The matrix is transposed before it is dequantized, so that nothing stands between that and the product.
onnx::Value emit_static_linear(const onnx::EncodedLayer& layer) {
  const auto& parts = layer.weight.parts;
  const auto values = layer.output_axis == 0 ? transpose(parts.at("values")) : parts.at("values");
  const auto matrix = dequantized(values, parts.at("scale"), parts.at("zero_point"), 1);
  if (!layer.bias.exists()) return onnx::emit(layer.input.rank() == 2 ? "Gemm" : "MatMul", {layer.input, matrix});
  // Runtimes fuse an integer bias only in Gemm, which takes only matrices.
  return layer.input.rank() == 2 ? onnx::emit("Gemm", {layer.input, matrix, counted_bias(layer)})
                                 : onnx::emit("MatMul", {layer.input, matrix}) + layer.bias;
}

}  // namespace kiln::quantize
