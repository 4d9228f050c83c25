// The encodings whose kernels quantize each activation as it comes, or take it in float.
#include <format>

#include <kiln/onnx.hpp>

#include "encodings/quantization.hpp"
#include "libtorch/dynamic_kernels.hpp"

namespace kiln::quantize {
namespace {

onnx::Value as_float(const onnx::Value& value) { return onnx::cast(value, onnx::Type::Float); }

class Dynamic : public Quantization {
 public:
  using Quantization::Quantization;

  void insert_kernels(graph::Graph& graph, const Model& model, graph::Purpose purpose,
                      graph::Attributes& attributes) const override {
    lower_dynamic_kernels(graph, model, purpose, attributes);
  }
};

class Float16 final : public Dynamic {
 public:
  using Dynamic::Dynamic;

  std::string name() const override { return "float16"; }
  Parts encode(const at::Tensor& weight) const override { return {{"values", weight.to(at::kHalf)}}; }
  at::Tensor decode(const Parts& parts, at::IntArrayRef /*shape*/) const override {
    return parts.at("values").to(at::kFloat);
  }
  /// LibTorch saves the weights of its float16 kernels as float32.
  std::uint64_t stored_bytes(const Parts& parts) const override { return parts.at("values").numel() * sizeof(float); }

  onnx::Value emit_decoded(const onnx::EncodedWeight& weight) const override {
    return as_float(weight.parts.at("values"));
  }
};

/// Symmetric, with one scale for the matrix or one for each output channel.
class Int8 final : public Dynamic {
 public:
  using Dynamic::Dynamic;

  std::string name() const override {
    return is_per_channel() ? std::format("int8 with scales along axis {}", scheme().channel_axis) : "int8";
  }

  Parts encode(const at::Tensor& weight) const override {
    const auto across = is_per_channel() ? std::vector{1 - scheme().channel_axis} : std::vector<std::int64_t>{0, 1};
    const auto reach = at::maximum(weight.amax(across, true), -weight.amin(across, true));
    const auto scale = (reach / 127.5).clamp_min(least_scale);
    return {{"values", (weight * scale.reciprocal()).round_().clamp_(-128, 127).to(at::kChar)}, {"scale", scale}};
  }
  at::Tensor decode(const Parts& parts, at::IntArrayRef /*shape*/) const override {
    return parts.at("values").to(at::kFloat).mul_(parts.at("scale"));
  }
  Parts after_pruning(const Parts& parts, const at::Tensor& /*pruned*/, const at::Tensor& mask) const override {
    return with_zeros(parts, mask);
  }

  onnx::Value emit_decoded(const onnx::EncodedWeight& weight) const override {
    return as_float(weight.parts.at("values")) * weight.parts.at("scale");
  }

  /// Activations get 7 bits, as in LibTorch. DynamicQuantizeLinear gives them 8, and then sums of pairs saturate, with
  /// no error, on a CPU without VNNI.
  onnx::Value emit_linear(const onnx::EncodedLayer& layer) const override {
    using onnx::emit;
    if (is_per_channel() && layer.output_axis != scheme().channel_axis) return {};
    const auto& values = layer.weight.parts.at("values");
    const auto matrix = layer.output_axis == 0 ? transpose(values) : values;
    const auto x = as_float(layer.input);
    const auto all = onnx::counting(0, x.rank());
    const auto low = minimum(onnx::reduce("Min", x, all), 0);
    const auto range = maximum(onnx::reduce("Max", x, all), 0) - low;
    const auto step = where(range > 0, range / 127, 0.1);
    const auto zero = cast(emit("Round", {-low / step}), onnx::Type::UInt8);
    const auto sums = emit("MatMulInteger", {emit("QuantizeLinear", {x, step, zero}), matrix, zero});
    const auto product = as_float(sums) * (step * onnx::flatten(layer.weight.parts.at("scale")));
    return layer.bias.exists() ? product + as_float(layer.bias) : product;
  }

 private:
  bool is_per_channel() const { return scheme().kind == Scheme::Kind::Int8PerChannel; }
};

/// For tables. Each row spans its own range.
class UInt8Rows final : public Dynamic {
 public:
  using Dynamic::Dynamic;

  std::string name() const override { return "uint8 by rows"; }

  /// A row with zeros gets a scale and a zero point under which zero stays exact.
  Parts encode(const at::Tensor& weight) const override {
    const auto [low, high] = at::aminmax(weight, 1, /*keepdim=*/true);
    auto plain_scale = (high - low) / 255;
    plain_scale = at::where(plain_scale > least_scale, plain_scale, 1.0F);
    // The kernel adds `-zero_point * scale` to `value * scale`, which cancels only if the product needs no rounding.
    const auto short_scale = (plain_scale.view(at::kInt) & ~0xFF).view(at::kFloat);
    const auto has_zero = (weight == 0).any(1, /*keepdim=*/true);
    const auto scale = at::where(has_zero, short_scale, plain_scale);
    const auto zero_point = at::where(has_zero, (-low / short_scale).round(), -low / plain_scale);
    const auto values = (weight * scale.reciprocal()).add_(zero_point).round_().clamp_(0, 255).to(at::kByte);
    return {{"values", values}, {"scale", scale}, {"zero_point", zero_point}};
  }
  at::Tensor decode(const Parts& parts, at::IntArrayRef /*shape*/) const override {
    return (parts.at("values").to(at::kFloat) - parts.at("zero_point")).mul_(parts.at("scale"));
  }

  onnx::Value emit_decoded(const onnx::EncodedWeight& weight) const override {
    const auto centred = as_float(weight.parts.at("values")) - weight.parts.at("zero_point");
    return centred * weight.parts.at("scale");
  }
  onnx::Value emit_rows(const onnx::EncodedWeight& table, const onnx::Value& indices) const override {
    auto rows = table;
    for (auto& [name, part] : rows.parts) part = take(part, 0, indices);
    return emit_decoded(rows);
  }
};

}  // namespace

std::shared_ptr<const Quantization> dynamic_encoding(const Scheme& scheme) {
  if (scheme.kind == Scheme::Kind::Float16) return std::make_shared<Float16>(scheme);
  if (scheme.kind == Scheme::Kind::UInt8Rows) return std::make_shared<UInt8Rows>(scheme);
  return std::make_shared<Int8>(scheme);
}

}  // namespace kiln::quantize
