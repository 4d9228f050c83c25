#include "ops/families.hpp"

namespace kiln::onnx {

void add_families(Table& table) {
  for (const auto add :
       {add_activations,   add_binary,      add_numbers,     add_products,   add_reductions, add_sorting,
        add_unary,         add_attention,   add_convolution, add_embeddings, add_experts,    add_losses,
        add_normalisation, add_padding,     add_pooling,     add_quantized,  add_recurrent,  add_resizing,
        add_sampling,      add_conversions, add_factories,   add_indexing,   add_joining,    add_random,
        add_scatter,       add_views})
    add(table);
  // These build on those before them.
  add_fourier(table);
  add_complex(table);
}

Lowering taking_scalars(Lowering lowering) {
  return [lowering = std::move(lowering)](const Call& call) -> Argument {
    if (call.operand(0).rank() > 0) return lowering(call);
    auto lifted = call;
    for (const auto& name : {call.name_at(0), std::string("index"), std::string("src"), std::string("source")}) {
      if (call.has(name) && call.tensor(name).rank() == 0)
        lifted = lifted.with(name, unsqueeze(call.tensor(name), {0}));
    }
    auto result = lowering(lifted);
    if (const auto* single = std::get_if<Value>(&result)) return reshape(*single, {});
    for (auto& each : std::get<Values>(result)) {
      if (each.exists()) each = reshape(each, {});
    }
    return result;
  };
}

Ints axes_in(const Call& call, const Value& x, std::string_view name) {
  auto axes = call.constant<Ints>(name);
  for (auto& axis : axes) axis = x.axis(axis);
  return axes.empty() ? counting(0, x.rank()) : axes;
}

Value from_front(const Value& index, const Value& size) {
  const auto wide = cast(index, Type::Int64);
  return where(wide < 0, wide + size, wide);
}

Value within(const Value& index, const Value& size) {
  const auto wide = cast(index, Type::Int64);
  return checked(wide, !(wide < 0) && wide < size, "an index is out of range");
}

Value own_size(const Value& x, std::int64_t axis) {
  return x.extent(axis) ? x.size(axis) : as_number(take(emit("Shape", {x}), 0, x.axis(axis)));
}

Value divisor(const Value& a, const Value& b) {
  if (is_floating(common_type({a, b})) || a.numel().is_constant(0)) return b;
  return checked(b, b != 0, "an integer is divided by zero");
}

}  // namespace kiln::onnx
