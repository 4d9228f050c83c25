#include "prepare/weights.hpp"

#include <format>

#include <kiln/onnx/arithmetic.hpp>

namespace kiln::onnx {

using Scheme = QuantizationScheme::Kind;

IValue imported(const IValue& value) {
  return map_leaves(value, [](const IValue& leaf) -> IValue {
    if (leaf.isTensor()) return leaf.toTensor().defined() ? from_value(constant_of(leaf.toTensor())) : IValue();
    if (leaf.isDevice()) return c10::Device(c10::kCPU);
    if (!leaf.isObject() || leaf.isCustomClass()) return leaf;
    if (leaf.isModule()) return {};
    const auto object = leaf.toObjectRef().copy();
    for (std::size_t slot = 0; slot < object->slots().size(); ++slot)
      object->setSlot(slot, imported(object->getSlot(slot)));
    return object;
  });
}

IValue& Weights::attribute(const std::string& name) {
  if (const auto found = attributes_.find(name); found != attributes_.end()) return found->second;
  const Weight* weight = model_.find_weight(name);
  auto value = weight ? stored(*weight).tensor : aliases_.allocate(imported(graph::attribute_of(model_, name)));
  return attributes_[name] = std::move(value);
}

const Weights::Stored& Weights::stored(const Weight& weight) {
  // Of tied weights, one may be quantized and another not, or in another way. The first of each form names it.
  const auto form = [](const Weight& each) {
    return each.quantized ? std::optional(std::pair(each.quantized->scheme.kind, each.quantized->scheme.channel_axis))
                          : std::nullopt;
  };
  const auto& name = std::find_if(&model_.weight(weight.tie), &model_.weight(weight.name), [&](const Weight& other) {
                       return other.tie == weight.tie && form(other) == form(weight);
                     })->name;
  if (const auto found = stored_.find(name); found != stored_.end()) return found->second;
  if (!weight.quantized) return stored_[name] = {aliases_.allocate(from_value(constant_of(weight.effective(), name)))};

  const auto& quantized = *weight.quantized;
  // Its layers take it from StaticWeights, so this serves only those who ask for its shape.
  if (quantized.scheme.is_static())
    return stored_[name] = {aliases_.allocate(from_value(constant_of(weight.value, name + "_float")))};
  const auto values = constant_of(quantized.values, name);
  const auto scales = constant_of(quantized.scales, name + "_scale");
  const auto zero_points = constant_of(quantized.zero_points, name + "_zero_point");
  // For uses that have no integer kernel. The runtime computes this once, as it loads the file.
  auto restored = cast(values, Type::Float);
  if (quantized.scheme.kind == Scheme::UInt8Rows) restored = restored - zero_points;
  if (quantized.scheme.kind != Scheme::Float16) restored = restored * scales;
  restored = cast(restored, from_dtype(static_cast<std::int64_t>(weight.value.scalar_type())));
  return stored_[name] = {aliases_.allocate(from_value(restored)), {values, scales, zero_points}};
}

std::optional<Weights::IntegerKernel> Weights::integer_kernel(graph::Node* node) {
  using Kind = graph::KernelCall::Kind;
  auto call = graph::match_kernel(node, model_);
  if (!call || (call->kind != Kind::Linear && call->kind != Kind::Embedding)) return std::nullopt;
  const auto& weight = model_.weight(call->matrices.front().weight);
  if (!weight.quantized) return std::nullopt;
  const auto& scheme = weight.quantized->scheme;
  const bool fits = call->kind == Kind::Embedding
                        ? scheme.kind == Scheme::UInt8Rows
                        : scheme.kind == Scheme::Int8 || (scheme.kind == Scheme::Int8PerChannel &&
                                                          scheme.channel_axis == call->matrices.front().output_axis);
  if (!fits) return std::nullopt;
  const auto& parts = stored(weight).quantized;
  return IntegerKernel{std::move(*call), parts[0], parts[1], parts[2]};
}

}  // namespace kiln::onnx
