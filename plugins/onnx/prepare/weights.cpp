#include "prepare/weights.hpp"

#include <format>

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln::onnx {
namespace {

/// Of tied weights, one may be encoded and another not, or in another way.
bool are_stored_alike(const Weight& a, const Weight& b) {
  if (!a.encoded || !b.encoded) return !a.encoded && !b.encoded;
  const auto is_same = [](const auto& x, const auto& y) {
    return x.first == y.first && (x.second.is_same(y.second) || same_bits(x.second, y.second));
  };
  return a.encoded->encoding->name() == b.encoded->encoding->name() &&
         std::ranges::equal(a.encoded->parts, b.encoded->parts, is_same);
}

/// Runtimes compute this once, as they load the file.
Value decoded(const Weights::InEncoding& stored, const Weight& weight) {
  const auto value = stored.encoding->emit_decoded(stored.weight);
  const auto shape = shape_from(values_of(stored.weight.shape));
  const auto fits = [](const Dim& emitted, const Dim& wanted) { return !emitted.size || emitted == wanted; };
  if (!value.exists() || (value.facts().shape && !std::ranges::equal(value.shape(), shape, fits))) {
    throw Unsupported(std::format("the encoding `{}` does not give `{}` its shape {} in `emit_decoded`",
                                  weight.encoded.value().encoding->name(), weight.name,
                                  format_shape(stored.weight.shape)));
  }
  return cast(with_shape(value, shape), from_dtype(static_cast<std::int64_t>(weight.value.scalar_type())));
}

}  // namespace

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

const Weights::InEncoding* Weights::encoded(const std::string& name) {
  const Weight* weight = model_.find_weight(name);
  if (!weight || !weight->encoded) return nullptr;
  const auto& found = stored(*weight).encoded;
  return found ? &*found : nullptr;
}

const Weights::Stored& Weights::stored(const Weight& weight) {
  // Of those that are stored alike, the first names the initializer.
  const auto& name = std::find_if(&model_.weight(weight.tie), &model_.weight(weight.name), [&](const Weight& other) {
                       return other.tie == weight.tie && are_stored_alike(other, weight);
                     })->name;
  if (const auto found = stored_.find(name); found != stored_.end()) return found->second;

  const auto* encoding = weight.encoded ? weight.encoded->as<Encoding>() : nullptr;
  if (!weight.encoded || !encoding) {
    const auto values = constant_of(weight.effective().to(weight.value.scalar_type()), name);
    return stored_[name] = {aliases_.allocate(from_value(values))};
  }
  InEncoding encoded{encoding, {weight.value.sizes().vec()}};
  for (const auto& [part, tensor] : weight.encoded->parts)
    encoded.weight.parts[part] = constant_of(tensor, part_name(name, part));
  return stored_[name] = {aliases_.allocate(from_value(decoded(encoded, weight))), encoded};
}

}  // namespace kiln::onnx
