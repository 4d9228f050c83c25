#include <cmath>
#include <limits>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

using Reducer = std::function<Value(const Value& x, const Ints& axes, bool keeps_axes)>;

Lowering reducing(Reducer reducer) {
  return taking_scalars([reducer = std::move(reducer)](const Call& call) {
    const auto x = call.operand(0);
    return reducer(x, axes_in(call, x), call.flag("keepdim"));
  });
}

/// The input in the type that is summed: the one asked for, or int64 for any integer.
Value accumulated(const Call& call) {
  const auto x = call.operand(0);
  return cast(x, call.dtype_or(x.is_floating() ? x.type() : Type::Int64));
}

Lowering accumulating(const Reducer& reducer) {
  return [lowering = reducing(reducer)](const Call& call) {
    return lowering(call.with(call.name_at(0), accumulated(call)));
  };
}

Value count_along(const Value& x, const Ints& axes) {
  Values sizes;
  for (const auto axis : axes) sizes.push_back(x.size(axis));
  return product(sizes);
}

/// PyTorch has no largest of no elements, where ONNX gives the end of the type's range.
Lowering needing_elements(Lowering lowering) {
  return [lowering = std::move(lowering)](const Call& call) {
    const auto x = call.operand(0);
    if (x.rank() == 0) return lowering(call);
    for (const auto axis : axes_in(call, x))
      Builder::current().assume(own_size(x, axis) > 0, "an empty tensor has no largest or smallest value");
    return lowering(call);
  };
}

/// Carries a value along an axis, and gives what it was after each element.
Value running(const Value& x, std::int64_t axis, const Value& start,
              const std::function<Value(const Value&, const Value&)>& next) {
  if (x.extent(axis) == 0) return x;
  const auto rows = move_axes(x, {axis}, {0});
  const auto results = Builder::current().loop(rows.size(0), {full(rows.sizes(1), start, x.type())},
                                               [&](const Value& index, const Values& carried) {
                                                 const auto value = next(carried.front(), take(rows, 0, index));
                                                 return Values{value, value};
                                               });
  return move_axes(with_shape(results.back(), rows.shape()), {0}, {axis});
}

Value sum_of(const Value& x, const Ints& axes, bool keeps_axes) {
  return x.type() == Type::Bool ? any(x, axes, keeps_axes) : reduce("Sum", x, axes, keeps_axes);
}

Value mean_of(const Value& x, const Ints& axes, bool keeps_axes) {
  // The mean of nothing is NaN, where ONNX Runtime gives 0.
  if (count_along(x, axes).as_int() > 0) return reduce("Mean", x, axes, keeps_axes);
  return cast(reduce("Sum", widened(x), axes, keeps_axes) / count_along(x, axes), x.type());
}

Value zero_for_nan(const Value& x) { return where(is_nan(x), 0, x); }

Value log_sum_exp(const Value& input, const Ints& axes, bool keeps_axes) {
  const auto x = floating(input);
  const auto largest = reduce("Max", x, axes, true);
  const auto shift = where(is_infinite(largest), 0, largest);
  const auto result = log(reduce("Sum", exp(x - shift), axes, true)) + shift;
  return keeps_axes ? result : squeeze(result, axes);
}

/// For `any` and `all`, an empty list of dimensions reduces none.
Lowering truth_test(bool is_all) {
  return taking_scalars([=](const Call& call) {
    const auto x = call.tensor("self");
    const auto axes = call.has("dim") ? call.constant<Ints>("dim") : counting(0, x.rank());
    const auto holds = is_all ? !any(!x, axes, call.flag("keepdim")) : any(x, axes, call.flag("keepdim"));
    return x.type() == Type::UInt8 ? cast(holds, Type::UInt8) : holds;
  });
}

Lowering spread(bool is_deviation, bool gives_mean) {
  return taking_scalars([=](const Call& call) -> Argument {
    const auto x = widened(call.tensor("self"));
    const auto axes = axes_in(call, x);
    const auto correction =
        call.has("unbiased") ? Value(call.flag("unbiased") ? 1 : 0) : call.tensor_or("correction", 1);
    const auto centred = x - reduce("Mean", x, axes, true);
    const auto variance =
        reduce("Sum", centred * centred, axes, call.flag("keepdim")) / maximum(count_along(x, axes) - correction, 0);
    const auto type = call.tensor("self").type();
    const auto result = cast(is_deviation ? sqrt(variance) : variance, type);
    if (!gives_mean) return result;
    return Values{result, cast(mean_of(x, axes, call.flag("keepdim")), type)};
  });
}

Lowering extremes_with_indices(bool is_largest) {
  return taking_scalars([=](const Call& call) {
    const auto x = call.tensor("self");
    const auto [axis, keeps_axis] = std::pair(call.integer("dim"), call.flag("keepdim"));
    return Values{extreme(is_largest, x, {axis}, keeps_axis), extreme_index(is_largest, x, axis, keeps_axis)};
  });
}

Lowering index_of_extreme(bool is_largest) {
  return taking_scalars([=](const Call& call) {
    const auto x = call.tensor("self");
    if (call.has("dim")) return extreme_index(is_largest, x, call.integer("dim"), call.flag("keepdim"));
    return with_rank(extreme_index(is_largest, flatten(x), 0, false), call.flag("keepdim") ? x.rank() : 0);
  });
}

/// Of equal values, the latest gives the index.
Lowering running_extreme(bool is_largest) {
  return taking_scalars([=](const Call& call) {
    const auto x = call.tensor("self");
    const auto axis = call.integer("dim");
    const auto values =
        running(x, axis, is_largest ? lowest(x.type()) : highest(x.type()), is_largest ? maximum : minimum);
    return Values{values, running(where(values == x || is_nan(x), positions(x, axis), 0), axis, 0, maximum)};
  });
}

Argument lower_both_extremes(const Call& call) {
  const auto x = call.tensor("self");
  return Values{extreme(false, x, axes_in(call, x), call.flag("keepdim")),
                extreme(true, x, axes_in(call, x), call.flag("keepdim"))};
}

Argument lower_log_cumsum_exp(const Call& call) {
  const auto x = call.tensor("self");
  return running(x, call.integer("dim"), lowest(x.type()),
                 [](const Value& a, const Value& b) { return log_sum_exp(stack({a, b}, 0), {0}, false); });
}

Argument lower_norm(const Call& call) {
  const auto x = cast(call.operand(0), call.dtype_or(call.operand(0).type()));
  const auto order = call.constant_or("ord", call.constant_or("p", 2.0));
  return vector_norm(x, order, axes_in(call, x), call.flag("keepdim"));
}

Argument lower_matrix_norm(const Call& call) {
  const auto x = cast(call.operand(0), call.dtype_or(call.operand(0).type()));
  const auto axes = axes_in(call, x);
  if (call.has_text("ord") && call.constant<std::string>("ord") == "fro")
    return vector_norm(x, 2, axes, call.flag("keepdim"));
  if (!call.has_text("ord") && (!call.has("ord") || axes.size() == 1)) return lower_norm(call);
  const auto order = call.has_text("ord") ? 2 : call.constant<double>("ord");
  if (std::abs(order) == 2) throw Unsupported("that norm needs singular values, which ONNX cannot compute");
  const auto result = extreme(order > 0, reduce("Sum", abs(x), {axes.at(std::isinf(order) ? 1 : 0)}, true), axes, true);
  return call.flag("keepdim") ? result : squeeze(result, axes);
}

Argument lower_diff(const Call& call) {
  const auto axis = call.integer("dim");
  if (call.integer("n") == 0) return call.tensor("self");
  auto x = concat(joined(joined(call.list("prepend"), {call.tensor("self")}), call.list("append")), axis);
  for (auto order = call.integer("n"); order > 0; --order) {
    const auto [later, earlier] = std::pair(slice(x, axis, 1, {}), slice(x, axis, 0, -1));
    x = x.type() == Type::Bool ? later != earlier : later - earlier;
  }
  return x;
}

Argument lower_trapezoids(bool accumulates, const Call& call) {
  const auto y = floating(call.tensor("y"));
  const auto axis = y.axis(call.integer("dim"));
  auto widths = call.tensor_or("dx");
  if (!widths.exists()) {
    const auto x =
        call.tensor("x").rank() == 1 ? along(call.tensor("x"), axis, y.rank()) : with_rank(call.tensor("x"), y.rank());
    widths = slice(x, axis, 1, {}) - slice(x, axis, 0, -1);
  }
  const auto areas = (slice(y, axis, 1, {}) + slice(y, axis, 0, -1)) * widths / 2;
  return accumulates ? cumsum(areas, axis) : reduce("Sum", areas, {axis});
}

Argument lower_sum_to_size(const Call& call) {
  auto x = accumulated(call);
  const auto sizes = call.list("size");
  x = reduce("Sum", x, counting(0, x.rank() - std::ssize(sizes)));
  for (const auto axis : counting(0, x.rank())) {
    if (sizes[axis].is_constant(1)) x = reduce("Sum", x, {axis}, true);
  }
  return !sizes.empty() && x.is(accumulated(call)) ? call.operand(0) : x;
}

}  // namespace

// ONNX Runtime's reductions skip some NaNs, and compare some large int64 wrongly.
Value extreme(bool is_largest, const Value& x, const Ints& axes, bool keeps_axes) {
  const auto* operation = is_largest ? "Max" : "Min";
  if (x.is_floating())
    return where(any(is_nan(x), axes, keeps_axes), not_a_number, reduce(operation, x, axes, keeps_axes));
  if (x.type() != Type::Int64) return reduce(operation, x, axes, keeps_axes);
  auto result = x;
  for (const auto axis : axes) result = gather(result, axis, extreme_index(is_largest, result, axis, true));
  return keeps_axes ? result : squeeze(result, axes);
}

Value extreme_index(bool is_largest, const Value& x, std::int64_t axis, bool keeps_axis) {
  const Attributes attributes{{"axis", x.axis(axis)}, {"keepdims", keeps_axis}};
  const auto index = emit(is_largest ? "ArgMax" : "ArgMin", {x}, attributes);
  if (!x.is_floating()) return index;
  return where(any(is_nan(x), {axis}, keeps_axis), emit("ArgMax", {cast(is_nan(x), Type::Float)}, attributes), index);
}

Value vector_norm(const Value& x, double order, const Ints& axes, bool keeps_axes) {
  if (order == 2) return cast(reduce("L2", widened(x), axes, keeps_axes), x.type());
  if (order == 0) return reduce("Sum", cast(x != 0, x.type()), axes, keeps_axes);
  if (std::isinf(order)) return extreme(order > 0, abs(x), axes, keeps_axes);
  if (order == 1) return reduce("Sum", abs(x), axes, keeps_axes);
  return cast(pow(reduce("Sum", pow(abs(widened(x)), order), axes, keeps_axes), 1 / order), x.type());
}

void add_reductions(Table& table) {
  table.add("sum sum.dim_IntList", accumulating(sum_of));
  table.add("nansum", accumulating([](const Value& x, const Ints& axes, bool keeps) {
              return sum_of(zero_for_nan(x), axes, keeps);
            }));
  table.add("prod prod.dim_int",
            accumulating([](const Value& x, const Ints& axes, bool keeps) { return reduce("Prod", x, axes, keeps); }));
  table.add("mean mean.dim", accumulating(mean_of));
  table.add("nanmean", accumulating([](const Value& x, const Ints& axes, bool keeps) {
              return sum_of(zero_for_nan(x), axes, keeps) / sum_of(cast(!is_nan(x), x.type()), axes, keeps);
            }));
  table.add("count_nonzero count_nonzero.dim_IntList", reducing([](const Value& x, const Ints& axes, bool keeps) {
              return sum_of(cast(x != 0, Type::Int64), axes, keeps);
            }));
  table.add("logsumexp special_logsumexp", reducing(log_sum_exp));
  table.add("sum_to_size", lower_sum_to_size);
  table.add("any any.dim any.dims", truth_test(false));
  table.add("all all.dim all.dims", truth_test(true));

  table.add("var var.dim var.correction", spread(false, false));
  table.add("std std.dim std.correction", spread(true, false));
  table.add("var_mean var_mean.dim var_mean.correction", spread(false, true));
  table.add("std_mean std_mean.dim std_mean.correction", spread(true, true));

  table.add("max amax", needing_elements(reducing(std::bind_front(extreme, true))));
  table.add("min amin", needing_elements(reducing(std::bind_front(extreme, false))));
  table.add("max.dim", needing_elements(extremes_with_indices(true)));
  table.add("min.dim", needing_elements(extremes_with_indices(false)));
  table.add("argmax", needing_elements(index_of_extreme(true)));
  table.add("argmin", needing_elements(index_of_extreme(false)));
  table.add("aminmax", needing_elements(taking_scalars(lower_both_extremes)));

  table.add("cumsum", taking_scalars([](const Call& call) { return cumsum(accumulated(call), call.integer("dim")); }));
  table.add("cumprod", taking_scalars([](const Call& call) {
              return running(accumulated(call), call.integer("dim"), 1, std::multiplies());
            }));
  table.add("cummax", running_extreme(true));
  table.add("cummin", running_extreme(false));
  table.add("logcumsumexp", taking_scalars(lower_log_cumsum_exp));
  table.add("diff", lower_diff);
  table.add("trapezoid.x trapezoid.dx trapz.x trapz.dx", std::bind_front(lower_trapezoids, false));
  table.add("cumulative_trapezoid.x cumulative_trapezoid.dx", std::bind_front(lower_trapezoids, true));

  table.add(
      "linalg_vector_norm norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dtype norm.ScalarOpt_dim_dtype "
      "frobenius_norm.dim",
      taking_scalars(lower_norm));
  table.add("linalg_norm linalg_norm.ord_str linalg_matrix_norm linalg_matrix_norm.str_ord",
            taking_scalars(lower_matrix_norm));
}

}  // namespace kiln::onnx
