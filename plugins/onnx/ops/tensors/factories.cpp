#include <numbers>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// The type of a tensor made from these numbers alone.
Type default_type(const Values& numbers) {
  const auto type = common_type(numbers);
  return is_floating(type) ? Type::Float : type;
}

/// `zeros`, `zeros_like`, `new_zeros`, `zero_` and their kin. An absent `fill` is the call's own.
Lowering filled_with(const Value& fill) {
  return [=](const Call& call) {
    const auto value = fill.exists() ? fill : call.tensor_or("fill_value", call.tensor_or("value"));
    const auto like = call.tensor_or("self");
    const auto sizes = call.has("size") ? call.list("size") : like.sizes();
    if (call.tensor_or("dtype").is_constant(complex64)) return to_complex64(full(sizes, value, Type::Float));
    return full(sizes, value, call.dtype_or(like.exists() ? like.type() : default_type({value})));
  };
}

Argument lower_arange(const Call& call) {
  const Values bounds{call.tensor_or("start", 0), call.tensor("end"), call.tensor_or("step", 1)};
  const auto type = call.dtype_or(default_type(bounds));
  const auto span = bounds[1] - bounds[0];
  // The length is computed in float64 and the elements from their indices, where Range would add up its steps.
  const auto count = span.is_floating() || bounds[2].is_floating() ? cast(ceil(span / bounds[2]), Type::Int64)
                     : bounds[2].is_constant(1)                    ? span
                                                                   : -floor_divide(-span, bounds[2]);
  const auto exact = is_floating(type) && is_floating(common_type(bounds)) ? Type::Double : Type::Int64;
  const auto indices = arange(checked(count, count >= 0, "the end of a range is before its start"));
  return cast(cast(indices, exact) * cast(bounds[2], exact) + cast(bounds[0], exact), type);
}

Value evenly_spaced(const Call& call, Type type) {
  const auto steps = call.tensor("steps");
  const auto bound = [&](const char* name) {
    return cast(is_floating(type) ? call.tensor(name) : trunc(call.tensor(name)), Type::Double);
  };
  const auto [start, end] = std::pair(bound("start"), bound("end"));
  const auto index = cast(arange(steps), Type::Double);
  const auto step = (end - start) / maximum(steps - 1, 1);
  return where(index < maximum(floor_divide(steps, 2), 1), start + step * index, end - step * (steps - 1 - index));
}

Argument lower_eye(const Call& call) {
  const auto rows = call.tensor("n");
  return cast(unsqueeze(arange(rows), {1}) == arange(call.tensor_or("m", rows)), call.dtype_or(Type::Float));
}

Argument lower_tensor(const Call& call) {
  const auto& name = call.name_at(0);
  const auto data = call.has_list(name) ? stack(call.list(name), 0) : call.tensor(name);
  const bool is_tensor = !call.has_list(name) && !data.facts().is_number;
  return cast(data, call.dtype_or(!is_tensor && data.type() == Type::Double ? Type::Float : data.type()));
}

/// `a - (1 - a) cos(2 pi i / n)`
Lowering cosine_window(double a) {
  return [=](const Call& call) {
    const auto length = call.tensor("window_length");
    const auto period = call.constant_or("periodic", true) ? length : length - 1;
    const auto wave = emit("Cos", {cast(arange(length), Type::Float) * (2 * std::numbers::pi / period)});
    return cast(where(length == 1, 1, a - (1 - a) * wave), call.dtype_or(Type::Float));
  };
}

Lowering triangle_indices(bool is_lower) {
  return [=](const Call& call) {
    const auto above = arange(call.tensor("col")) - unsqueeze(arange(call.tensor("row")), {1});
    const auto kept = is_lower ? above <= call.tensor("offset") : above >= call.tensor("offset");
    return cast(with_shape(emit("NonZero", {kept}), {{2}, {}}), call.dtype_or(Type::Int64));
  };
}

}  // namespace

void add_factories(Table& table) {
  table.add(
      "zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty empty_strided new_empty_strided "
      "empty_permuted",
      filled_with(0.0));
  table.add("ones ones_like new_ones", filled_with(1.0));
  table.add("full full_like new_full fill.Scalar fill.Tensor", filled_with({}));
  table.add("scalar_tensor", [](const Call& call) { return cast(call.operand(0), call.dtype_or(Type::Float)); });
  table.add(
      "tensor tensor.int tensor.float tensor.bool as_tensor as_tensor.int as_tensor.float as_tensor.bool "
      "as_tensor.list",
      lower_tensor);
  table.add("arange arange.start arange.start_step", lower_arange);
  table.add("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor", [](const Call& call) {
    return cast(evenly_spaced(call, call.dtype_or(Type::Float)), call.dtype_or(Type::Float));
  });
  table.add("logspace", [](const Call& call) {
    return cast(pow(call.tensor("base"), evenly_spaced(call, call.dtype_or(Type::Float))), call.dtype_or(Type::Float));
  });
  table.add("eye eye.m", lower_eye);
  table.add("hann_window hann_window.periodic", cosine_window(0.5));
  table.add("hamming_window hamming_window.periodic", cosine_window(0.54));
  table.add("tril_indices", triangle_indices(true));
  table.add("triu_indices", triangle_indices(false));
}

}  // namespace kiln::onnx
