// The encoding of a linear layer that scales the channels of its input, rounds that to all 8 bits, and gives floats.
#include <format>

#include <kiln/onnx.hpp>
#include <kiln/onnx/tensors.hpp>

#include "encodings/quantization.hpp"
#include "libtorch/dynamic_kernels.hpp"

namespace kiln::quantize {
namespace {

class SmoothedInt8 final : public Quantization {
 public:
  using Quantization::Quantization;

  std::string name() const override {
    return std::format("smoothed int8 with scales along axis {}", scheme().channel_axis);
  }

  Parts encode(const at::Tensor& weight) const override {
    const auto& input_scale = scheme().input_scale;
    const auto rows = input_scale.defined() ? turned(weight) / input_scale : turned(weight);
    const auto scale = scales_that_cannot_saturate(rows);
    Parts parts{{"values", turned((rows / scale.unsqueeze(1)).round_().to(at::kChar)).contiguous()}, {"scale", scale}};
    if (input_scale.defined()) parts["input_scale"] = input_scale;
    if (const auto& levels = scheme().input_levels) {
      parts["zero_point"] = at::zeros_like(scale, at::kChar);
      parts["input_ends"] = levels->ends();
    }
    return parts;
  }
  at::Tensor decode(const Parts& parts, at::IntArrayRef /*shape*/) const override {
    const auto rows = turned(parts.at("values")).to(at::kFloat).mul_(parts.at("scale").unsqueeze(1));
    return turned(parts.contains("input_scale") ? rows.mul_(parts.at("input_scale")) : rows);
  }
  Parts after_pruning(const Parts& parts, const at::Tensor& /*pruned*/, const at::Tensor& mask) const override {
    return with_zeros(parts, mask);
  }

  void insert_kernels(graph::Graph& graph, const Model& model, graph::Purpose purpose,
                      graph::Attributes& attributes) const override {
    lower_dynamic_kernels(graph, model, purpose, attributes);
  }

  onnx::Value emit_decoded(const onnx::EncodedWeight& weight) const override {
    const auto& parts = weight.parts;
    const auto axis = scheme().channel_axis;
    const auto rows = cast(parts.at("values"), onnx::Type::Float) * along(parts.at("scale"), axis, 2);
    return parts.contains("input_scale") ? rows * along(parts.at("input_scale"), 1 - axis, 2) : rows;
  }

  onnx::Value emit_linear(const onnx::EncodedLayer& given) const override {
    if (given.output_axis != scheme().channel_axis) return {};
    auto layer = given;
    layer.input = cast(layer.input, onnx::Type::Float);
    if (layer.bias.exists()) layer.bias = cast(layer.bias, onnx::Type::Float);
    // As a constant with no name it is the same for siblings, which then share one rounded input.
    if (scheme().input_scale.defined()) layer.input = layer.input * onnx::constant_of(scheme().input_scale);
    const auto& levels = scheme().input_levels;
    if (!levels) return emit_dynamic_linear(layer);
    layer.input = emit_requantized(layer.input, *levels);
    return emit_static_linear(layer);
  }

  onnx::Value emit_rows(const onnx::EncodedWeight& table, const onnx::Value& indices) const override {
    if (scheme().channel_axis != 0 || scheme().input_scale.defined()) return {};
    const auto rows_of = [&](const char* part) {
      return cast(take(table.parts.at(part), 0, indices), onnx::Type::Float);
    };
    return rows_of("values") * unsqueeze(rows_of("scale"), {-1});
  }

 private:
  /// ONNX Runtime fuses these nodes into one kernel.
  static onnx::Value emit_dynamic_linear(const onnx::EncodedLayer& layer) {
    const auto& values = layer.weight.parts.at("values");
    const auto rounded = onnx::emit_several(3, "DynamicQuantizeLinear", {layer.input});
    const auto& [levels, step, zero] = std::tie(rounded[0], rounded[1], rounded[2]);
    const auto sums = onnx::emit("MatMulInteger", {levels, layer.output_axis == 0 ? transpose(values) : values, zero});
    const auto product = cast(sums, onnx::Type::Float) * (step * layer.weight.parts.at("scale"));
    return layer.bias.exists() ? product + layer.bias : product;
  }

  /// Between the weight's own layout and that with a row for each output channel.
  at::Tensor turned(const at::Tensor& matrix) const { return matrix.transpose(0, scheme().channel_axis); }
};

}  // namespace

std::shared_ptr<const Quantization> smoothed_encoding(const Scheme& scheme) {
  return std::make_shared<SmoothedInt8>(scheme);
}

}  // namespace kiln::quantize
