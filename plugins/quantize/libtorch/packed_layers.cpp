#include "libtorch/packed_layers.hpp"

#include <format>

#include <ATen/native/quantized/PackedParams.h>

#include <kiln/kiln.hpp>

#include "encodings/quantization.hpp"

namespace kiln::quantize {
namespace {

struct Unpacked {
  at::Tensor weight;
  std::optional<at::Tensor> bias;
  PackedLayer layer;
};

template <class Packed>
bool holds(const c10::IValue& value) {
  return value.isCustomClass() && value.type() == c10::getCustomClassType<c10::intrusive_ptr<Packed>>();
}

/// A convolution of one dimension is packed as one of two.
template <int spatial>
Unpacked unpacked_convolution(const c10::IValue& value, bool is_flat) {
  const auto packed = value.toCustomClass<ConvPackedParamsBase<spatial>>();
  const auto [weight, bias] = packed->unpack();
  const auto own = [&](const torch::List<std::int64_t>& sizes) {
    return is_flat ? std::vector{sizes.get(1)} : sizes.vec();
  };
  return {weight,
          bias,
          {"", "", own(packed->stride()), own(packed->padding()), own(packed->dilation()),
           own(packed->output_padding()), packed->groups(), packed->transpose()}};
}

std::optional<Unpacked> unpacked(const c10::IValue& value, bool is_flat) {
  if (holds<ConvPackedParamsBase<2>>(value)) return unpacked_convolution<2>(value, is_flat);
  if (holds<ConvPackedParamsBase<3>>(value)) return unpacked_convolution<3>(value, is_flat);
  if (!holds<LinearPackedParamsBase>(value)) return std::nullopt;
  const auto [weight, bias] = value.toCustomClass<LinearPackedParamsBase>()->unpack();
  return weight.is_quantized() ? std::optional(Unpacked{weight, bias}) : std::nullopt;
}

Weight weight_of(const std::string& name, const at::Tensor& quantized, bool is_flat, bool keeps_integers) {
  const auto shaped = [&](const at::Tensor& tensor) { return (is_flat ? tensor.squeeze(2) : tensor).contiguous(); };
  Weight weight{.name = name, .value = shaped(quantized.dequantize())};
  if (!keeps_integers) return weight;
  const bool has_channels = quantized.qscheme() != at::kPerTensorAffine;
  const auto axis = has_channels ? quantized.q_per_channel_axis() : 0;
  const auto for_all = [&](const at::Scalar& number) { return at::full({quantized.size(0)}, number); };
  const auto scales = has_channels ? quantized.q_per_channel_scales() : for_all(quantized.q_scale());
  const auto zeros = has_channels ? quantized.q_per_channel_zero_points() : for_all(quantized.q_zero_point());
  const auto* engine = at::globalContext().qEngine() == at::QEngine::QNNPACK ? "qnnpack" : "x86";
  weight.encoded = {static_encoding({Scheme::Kind::Static, axis, engine}),
                    {{"values", shaped(quantized.int_repr())},
                     {"scale", scales.to(at::kFloat)},
                     {"zero_point", zeros.to(at::kChar)}}};
  return weight;
}

}  // namespace

std::string packed_name(const graph::Value* packed) {
  const auto constant = torch::jit::toIValue(packed);
  if (!constant || !constant->isCustomClass()) return graph::attribute_name(packed).value_or("");
  return std::format("{}", constant->internalToPointer());
}

PackedLayers unpack_layers(graph::Graph& graph, Model& model, bool keeps_integers) {
  PackedLayers layers;
  auto weights = model.weights();
  for (const graph::Node* node : graph::nodes(graph)) {
    const auto key = node->inputs().size() > 1 ? packed_name(node->input(1)) : "";
    if (key.empty() || layers.contains(key) || !node->input(1)->type()->cast<c10::ClassType>()) continue;
    const bool is_flat = std::string_view(node->kind().toUnqualString()).find("1d") != std::string_view::npos;
    const auto constant = torch::jit::toIValue(node->input(1));
    const auto found = unpacked(constant ? *constant : graph::attribute_of(model, key), is_flat);
    if (!found) continue;
    const auto name = constant ? std::format("layer_{}", layers.size()) : key;
    auto& layer = layers[key] = found->layer;
    layer.weight = name + "_weight";
    weights.push_back(weight_of(layer.weight, found->weight, is_flat, keeps_integers));
    if (!found->bias || !found->bias->defined()) continue;
    layer.bias = name + "_bias";
    weights.push_back({.name = layer.bias, .value = found->bias->detach()});
  }
  model.replace_weights(std::move(weights));
  return layers;
}

}  // namespace kiln::quantize
