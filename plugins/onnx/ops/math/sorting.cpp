// Sorting, and what is found by sorting or by comparing all pairs.
#include <limits>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// Values that ONNX orders as PyTorch orders these: NaN after infinity.
Value sort_keys(const Value& x) {
  if (!x.is_floating()) return x;
  constexpr double finite = std::numeric_limits<double>::max();
  return where(is_nan(x), highest(Type::Double), minimum(cast(x, Type::Double), finite));
}

/// The first `count` values in order, and their indices. Equal values keep their order.
Values first_in_order(const Value& x, std::int64_t axis, const Value& count, bool is_descending) {
  if (x.numel().is_constant(0) || count.is_constant(0))
    return {narrow(x, axis, 0, count), cast(narrow(x, axis, 0, count), Type::Int64)};
  auto shape = x.shape();
  shape[x.axis(axis)] = shape_from({count}).front();
  const auto top =
      emit_several(2, "TopK", {sort_keys(x), vector_of({count})}, {{"axis", x.axis(axis)}, {"largest", is_descending}});
  const auto indices = with_shape(top[1], shape);
  return {gather(x, axis, indices), indices};
}

Values sorted(const Value& x, std::int64_t axis, bool is_descending = false) {
  return first_in_order(x, axis, x.size(axis), is_descending);
}

Values sort_of(const Call& call) {
  return sorted(call.tensor("self"), call.constant_or<std::int64_t>("dim", 0), call.flag("descending"));
}

/// The value and index at a rank, which is a number or has the axis with size 1.
Values at_rank(const Call& call, const Value& x, std::int64_t axis, const Value& rank) {
  auto results = sorted(x, axis);
  for (auto& each : results) {
    each = rank.rank() == 0 ? narrow(each, axis, rank, 1) : gather(each, axis, rank);
    if (!call.flag("keepdim")) each = squeeze(each, {axis});
  }
  return results;
}

Lowering median(bool skips_nan) {
  return taking_scalars([=](const Call& call) -> Argument {
    const auto x = call.has("dim") ? call.tensor("self") : flatten(call.tensor("self"));
    const auto axis = call.constant_or<std::int64_t>("dim", 0);
    const auto numbers = reduce("Sum", cast(!is_nan(x), Type::Int64), {axis}, true);
    const auto middle = floor_divide(maximum(numbers - 1, 0), 2);
    const auto results = at_rank(call, x, axis, skips_nan ? middle : where(numbers < x.size(axis), numbers, middle));
    return call.has("dim") ? Argument(results) : results.front();
  });
}

/// The smallest of the most frequent values, at its last index.
Argument lower_mode(const Call& call) {
  const auto x = call.tensor("self");
  const auto axis = x.axis(call.integer("dim"));
  const auto values = sorted(x, axis).front();
  const auto index = positions(x, axis);
  const auto is_earlier_twin = unsqueeze(values, {axis}) == unsqueeze(values, {axis + 1}) &&
                               unsqueeze(index, {axis}) <= unsqueeze(index, {axis + 1});
  const auto run_lengths = reduce("Sum", cast(is_earlier_twin, Type::Int64), {axis + 1});
  return at_rank(call, x, axis, extreme_index(true, run_lengths, axis, true));
}

Lowering quantile(bool skips_nan) {
  return [=](const Call& call) {
    const auto input = call.tensor("self");
    const bool has_axis = call.has("dim") && input.rank() > 0;
    const auto x = sorted(has_axis ? move_axes(input, {call.integer("dim")}, {-1}) : flatten(input), -1).front();
    const auto numbers = reduce("Sum", cast(!is_nan(x), Type::Int64), {-1}, true);
    const auto share = as_tensor(cast(call.tensor("q"), x.type()));
    auto rank = flatten(checked(share, share >= 0 && share <= 1, "a quantile is not between 0 and 1")) *
                cast(maximum(numbers - 1, 0), x.type());
    if (!skips_nan) rank = where(numbers < x.size(-1), x.size(-1) - 1, rank);

    const auto at = [&](const Value& place) { return gather(x, -1, place); };
    const auto method = call.constant<std::string>("interpolation");
    const auto weight = method == "linear" ? rank - floor(rank) : 0.5;
    auto result = method == "lower"     ? at(floor(rank))
                  : method == "higher"  ? at(ceil(rank))
                  : method == "nearest" ? at(emit("Round", {rank}))
                                        : at(floor(rank)) + weight * (at(ceil(rank)) - at(floor(rank)));
    result = move_axes(result, {-1}, {0});
    if (call.flag("keepdim"))
      result = unsqueeze(result, has_axis ? Ints{input.axis(call.integer("dim")) + 1} : counting(1, input.rank() + 1));
    return call.tensor("q").rank() == 0 ? squeeze(result, {0}) : result;
  };
}

Value insertion_points(const Call& call, const Value& boundaries, const Value& values) {
  const bool is_right = call.flag("right") || call.constant_or<std::string>("side", "") == "right";
  const auto ordered =
      call.has("sorter") ? gather(boundaries, -1, within(call.tensor("sorter"), boundaries.size(-1))) : boundaries;
  const auto edges = ordered.rank() > 1 ? unsqueeze(ordered, {-2}) : ordered;
  const auto x = unsqueeze(cast(values, common_type({values, boundaries})), {-1});
  const auto count = reduce("Sum", cast(is_right ? !(edges > x) : !(edges >= x), Type::Int64), {-1});
  return cast(count, call.flag("out_int32") ? Type::Int32 : Type::Int64);
}

Argument lower_isin(const Call& call) {
  const auto both = promoted({call.operand(0), call.operand(1)});
  const auto is_found = any(unsqueeze(both[0], {-1}) == flatten(both[1]), {-1});
  return call.flag("invert") ? !is_found : is_found;
}

Argument lower_unique(const Call& call) {
  const auto x = call.tensor("self");
  const bool has_axis = call.has("dim");
  const auto found = emit_several(4, "Unique", {has_axis ? x : flatten(x)},
                                  has_axis ? Attributes{{"axis", x.axis(call.integer("dim"))}} : Attributes());
  auto shape = has_axis ? x.shape() : Shape(1);
  shape[has_axis ? x.axis(call.integer("dim")) : 0] = {};
  return Values{with_shape(found[0], shape), has_axis ? found[2] : reshape(found[2], x.sizes()), found[3]};
}

Argument lower_unique_consecutive(const Call& call) {
  const auto input = call.tensor("self");
  const auto x = call.has("dim") ? move_axes(input, {call.integer("dim")}, {0}) : flatten(input);
  const auto changes = any(slice(x, 0, 1, {}) != slice(x, 0, 0, -1), counting(1, x.rank()));
  const auto is_first = narrow(concat({full({1}, true, Type::Bool), changes}, 0), 0, 0, x.size(0));
  const auto starts = true_positions(is_first);
  const auto groups = cumsum(cast(is_first, Type::Int64), 0) - 1;
  const auto counts = slice(concat({starts, vector_of({x.size(0)})}, 0), 0, 1, {}) - starts;
  if (!call.has("dim")) return Values{take(x, 0, starts), reshape(groups, input.sizes()), counts};
  return Values{move_axes(take(x, 0, starts), {0}, {call.integer("dim")}), groups, counts};
}

Argument lower_bincount(const Call& call) {
  const auto x = cast(call.tensor("self"), Type::Int64);
  const auto length = extreme(true, concat({x + 1, vector_of({call.tensor("minlength")})}, 0), {0}, false);
  const auto type = !call.has("weights")                           ? Type::Int64
                    : call.tensor("weights").type() == Type::Float ? Type::Float
                                                                   : Type::Double;
  return scatter(full({length}, 0, type), 0, within(x, length), call.tensor_or("weights", full(x.sizes(), 1, type)),
                 "add");
}

Argument lower_histc(const Call& call) {
  const auto x = flatten(call.tensor("self"));
  const bool finds_range = call.constant<double>("min") == call.constant<double>("max");
  auto low = finds_range ? extreme(false, x, {0}, false) : as_tensor(cast(call.tensor("min"), x.type()));
  auto high = finds_range ? extreme(true, x, {0}, false) : as_tensor(cast(call.tensor("max"), x.type()));
  const auto is_finite = !is_infinite(low) && !is_infinite(high) && !is_nan(low);
  low = checked(low, x.size(0) == 0 || is_finite, "the range of a histogram is not finite");
  const auto margin = cast(low == high, x.type());
  low = low - margin;
  high = high + margin;
  const auto bins = call.tensor("bins");
  const auto is_inside = x >= low && x <= high;
  const auto bin = minimum(cast(where(is_inside, (x - low) * bins / (high - low), 0), Type::Int64), bins - 1);
  return scatter(full({bins}, 0, x.type()), 0, bin, is_inside, "add");
}

}  // namespace

void add_sorting(Table& table) {
  table.add("sort sort.stable", taking_scalars(sort_of));
  table.add("argsort argsort.stable", taking_scalars([](const Call& call) { return sort_of(call).back(); }));
  table.add("msort", taking_scalars([](const Call& call) { return sort_of(call).front(); }));
  table.add("topk", taking_scalars([](const Call& call) {
              return first_in_order(call.tensor("self"), call.integer("dim"), call.tensor("k"), call.flag("largest"));
            }));
  table.add("kthvalue", taking_scalars([](const Call& call) {
              const auto [x, axis] = std::pair(call.tensor("self"), call.integer("dim"));
              return at_rank(call, x, axis, within(call.tensor("k") - 1, x.size(axis)));
            }));
  table.add("median median.dim", median(false));
  table.add("nanmedian nanmedian.dim", median(true));
  table.add("mode", taking_scalars(lower_mode));
  table.add("quantile quantile.scalar", quantile(false));
  table.add("nanquantile nanquantile.scalar", quantile(true));
  table.add("searchsorted.Tensor searchsorted.Scalar",
            [](const Call& call) { return insertion_points(call, call.operand(0), call.operand(1)); });
  table.add("bucketize.Tensor bucketize.Scalar",
            [](const Call& call) { return insertion_points(call, call.operand(1), call.operand(0)); });
  table.add("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor", lower_isin);
  table.add("_unique _unique2 unique_dim", lower_unique);
  table.add("unique_consecutive", lower_unique_consecutive);
  table.add("bincount", lower_bincount);
  table.add("histc", lower_histc);
}

}  // namespace kiln::onnx
