#include <algorithm>
#include <limits>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

Values per_axis(const Call& call, const char* name, std::int64_t spatial) {
  auto numbers = call.list(name);
  numbers.resize(spatial, numbers.front());
  return numbers;
}

std::optional<Ints> constants_in(const Values& numbers) {
  Ints constants;
  for (const auto& number : numbers) {
    if (!number.as_int()) return std::nullopt;
    constants.push_back(*number.as_int());
  }
  return constants;
}

/// A sliding window. Runtimes disagree on `ceil_mode`, so it becomes the padding at the end that has the same effect.
struct Window {
  Window(const Call& call, std::int64_t spatial)
      : kernel(per_axis(call, "kernel_size", spatial)),
        strides(call.list("stride").empty() ? kernel : per_axis(call, "stride", spatial)),
        dilations(call.has("dilation") ? call.per_axis("dilation", spatial) : Ints(spatial, 1)),
        before(per_axis(call, "padding", spatial)),
        after(before) {
    if (!call.flag("ceil_mode")) return;
    // The last window must still start inside the input or its front padding.
    for (const auto i : counting(0, spatial))
      after[i] = minimum(before[i] + strides[i] - 1, dilations[i] * (kernel[i] - 1));
  }

  /// Nothing if the window is computed, or has padding as wide as the kernel, which ONNX Runtime rejects.
  std::optional<Attributes> attributes() const {
    const auto [sizes, steps, pads] =
        std::tuple(constants_in(kernel), constants_in(strides), constants_in(joined(before, after)));
    if (!sizes || !steps || !pads || !std::ranges::equal(after, *sizes, std::less(), &Value::as_int))
      return std::nullopt;
    Attributes all{{"kernel_shape", *sizes}, {"pads", *pads}, {"strides", *steps}};
    if (std::ranges::max(dilations) > 1) all.push_back({"dilations", dilations});
    return all;
  }

  /// ONNX Runtime would give a part of a window, or none.
  void assume_fit(const Value& x) const {
    for (const auto i : counting(0, std::ssize(kernel))) {
      const auto least = dilations[i] * (kernel[i] - 1) + 1 - (before[i] + after[i]);
      if (least.as_int().value_or(2) > 1)
        Builder::current().assume(least <= own_size(x, i - std::ssize(kernel)),
                                  "the input of a pooling is smaller than its window");
    }
  }

  /// The index of each element of each window along one axis, which may lie in the padding.
  Value places(std::size_t i, const Value& size) const {
    const auto span = dilations[i] * (kernel[i] - 1) + 1;
    const bool is_global = kernel[i].is(size) && (before[i] + after[i]).is_constant(0);
    const auto count = is_global ? 1 : floor_divide(size + (before[i] + after[i] - span), strides[i]) + 1;
    return unsqueeze(arange(count) * strides[i] - before[i], {1}) + arange(kernel[i]) * dilations[i];
  }

  Values kernel;
  Values strides;
  Ints dilations;
  Values before;
  Values after;
};

Value counted(const Value& is_member, Type type) { return reduce("Sum", cast(is_member, type), {1}); }

/// The mean of each window along one axis. `places` has a row for each, and `is_member` tells which of them count.
Value gathered_means(const Value& x, std::int64_t axis, const Value& places, const Value& is_member) {
  const auto members = where(unsqueeze(is_member, counting(2, x.rank() - axis + 1)),
                             take(x, axis, clamp(places, 0, x.size(axis) - 1)), 0);
  return reduce("Sum", members, {axis + 1}) / along(counted(is_member, x.type()), axis, x.rank());
}

/// The maximum of each window and its index in the plane, one axis at a time. `windows` gives an axis's indices, and
/// may repeat one.
Values gathered_maxima(Value x, std::int64_t spatial, const std::function<Value(std::int64_t, const Value&)>& windows) {
  auto indices = expand(reshape(arange(product(x.sizes(-spatial))), x.sizes(-spatial)), x.sizes());
  for (auto i = spatial; i-- > 0;) {
    const auto axis = x.axis(i - spatial);
    const auto places = windows(i, x.size(axis));
    const auto candidates = take(x, axis, places);
    const auto best = extreme_index(true, candidates, axis + 1, true);
    x = squeeze(gather(candidates, axis + 1, best), {axis + 1});
    indices = squeeze(gather(take(indices, axis, places), axis + 1, best), {axis + 1});
  }
  return {x, indices};
}

/// ONNX Runtime's MaxPool may skip a NaN, and gives the lowest finite number for a window of negative infinities.
Value sliding_maxima(const Value& x, const Window& window) {
  const auto pool = [&](const char* name, const Value& input) { return emit(name, {input}, *window.attributes()); };
  auto maxima = pool("MaxPool", x);
  const auto source = Builder::current().operator_of(x);
  if (!x.is_floating() || source == "DequantizeLinear") return maxima;
  // After a ReLU there is a quicker way: one more than a window's mean, cut off at 1, is 1 unless the window has a NaN.
  if (source == "Relu" && std::ranges::max(window.dilations) == 1) {
    const auto one_or_nan = emit("HardSigmoid", {pool("AveragePool", x)}, {{"alpha", 1.0}, {"beta", 1.0}});
    return with_shape(maxima * one_or_nan, maxima.shape());
  }
  // A window's standing is 2 with a NaN, 0 with only negative infinities, and otherwise 1.
  const auto standing = pool("MaxPool", cast(x > lowest(x.type()), Type::Float) + cast(is_nan(x), Type::Float) * 2);
  const auto special = where(standing < 1, lowest(x.type()), std::numeric_limits<double>::quiet_NaN());
  return with_shape(maxima + where(standing < 2 && standing > 0, 0, special), maxima.shape());
}

Argument lower_max_pool(std::int64_t spatial, const Call& call) {
  const auto x = call.tensor("self");
  const Window window(call, spatial);
  window.assume_fit(x);
  if (window.attributes() && (call.result_count() == 1 || !call.is_used(1)))
    return with_rank(sliding_maxima(with_rank(x, spatial + 2), window), x.rank());
  const auto results = gathered_maxima(x, spatial, [&](std::int64_t i, const Value& size) {
    // A place in the padding repeats the nearest one of its window that is not.
    const auto places = window.places(i, size);
    const auto step = window.dilations[i];
    return where(places < 0, places % step, where(places >= size, size - 1 - (size - 1 - places) % step, places));
  });
  return call.result_count() == 1 ? Argument(results.front()) : results;
}

Argument lower_average_pool(std::int64_t spatial, const Call& call) {
  const auto x = with_rank(call.tensor("self"), spatial + 2);
  const Window window(call, spatial);
  window.assume_fit(x);
  if (!x.is_floating()) throw Unsupported("ONNX cannot average integers exactly: convert them to float first");
  const bool has_divisor = call.has("divisor_override");
  const auto pads = joined(window.before, window.after);
  const auto is_padded_by = [&](const Value& amount) {
    return std::ranges::all_of(pads, [&](const Value& pad) { return pad.is(amount); });
  };
  const bool counts_padding = call.flag("count_include_pad") && constants_in(window.before) != Ints(spatial, 0);
  auto attributes = window.attributes();
  // ONNX Runtime miscounts padding that is not the same on all sides, so then the real elements' mean is rescaled.
  const bool is_plain = attributes && !has_divisor && (!counts_padding || is_padded_by(pads.front()));
  if (attributes) attributes->push_back({"count_include_pad", is_plain && counts_padding});
  auto result = attributes ? emit("AveragePool", {x}, *attributes) : x;
  if (is_plain) return with_rank(result, call.tensor("self").rank());
  for (const auto i : counting(0, spatial)) {
    const auto size = x.size(i + 2);
    const auto places = window.places(i, size);
    const auto is_real = places >= 0 && places < size;
    if (!attributes) result = gathered_means(result, i + 2, places, is_real);
    if (!has_divisor && !counts_padding) continue;
    // The padding that stands for `ceil_mode` does not count.
    const auto divisor = has_divisor ? 1 : counted(places < size + window.before[i], x.type());
    result = result * along(counted(is_real, x.type()) / divisor, i + 2, x.rank());
  }
  return with_rank(result / call.tensor_or("divisor_override", 1), call.tensor("self").rank());
}

/// Adaptive windows overlap, and differ in length by one.
struct AdaptiveWindows {
  AdaptiveWindows(const Value& size, const Value& count)
      : first(unsqueeze(floor_divide(arange(count) * size, count), {1})),
        end(unsqueeze(ceil_divide((arange(count) + 1) * size, count), {1})),
        places(first + arange(ceil_divide(size, count) + 1)) {}

  Value clamped() const { return minimum(places, end - 1); }

  Value first;
  Value end;
  Value places;
};

Argument lower_adaptive_average(std::int64_t spatial, const Call& call) {
  auto x = with_rank(call.tensor("self"), spatial + 2);
  const auto sizes = per_axis(call, "output_size", spatial);
  Ints kernel;
  for (const auto i : counting(0, spatial)) {
    const auto [size, count] = std::pair(x.extent(i + 2), sizes[i].as_int());
    if (size && count > 0 && *size % *count == 0) kernel.push_back(*size / *count);
  }
  if (x.extent(0) != 0 && product(sizes).is_constant(1)) {
    x = emit("GlobalAveragePool", {x});
  } else if (std::ssize(kernel) == spatial) {
    x = emit("AveragePool", {x}, {{"kernel_shape", kernel}, {"strides", kernel}});
  } else {
    for (const auto axis : counting(2, x.rank())) {
      const AdaptiveWindows windows(x.size(axis), sizes[axis - 2]);
      x = gathered_means(x, axis, windows.places, windows.places < windows.end);
    }
  }
  return with_rank(x, call.tensor("self").rank());
}

Argument lower_adaptive_max(std::int64_t spatial, const Call& call) {
  const auto x = call.tensor("self");
  const auto sizes = per_axis(call, "output_size", spatial);
  auto results = gathered_maxima(
      x, spatial, [&](std::int64_t i, const Value& size) { return AdaptiveWindows(size, sizes[i]).clamped(); });
  if (product(sizes).is_constant(1)) results.front() = extreme(true, x, counting(-spatial, 0), true);
  return results;
}

/// Each plane has windows of its own, placed by its random samples.
Argument lower_fractional_max(std::int64_t spatial, const Call& call) {
  auto x = with_rank(call.tensor("self"), spatial + 2);
  const auto kernel = call.per_axis("kernel_size", spatial);
  const auto sizes = per_axis(call, "output_size", spatial);
  auto indices = expand(reshape(arange(product(x.sizes(2))), x.sizes(2)), x.sizes());
  for (auto i = spatial; i-- > 0;) {
    const auto axis = i + 2;
    // In two dimensions, the width takes the first sample.
    const auto sample =
        unsqueeze(take(call.tensor("random_samples"), 2, spatial == 2 ? 1 - i : i), counting(2, x.rank()));
    const auto room = x.size(axis) - kernel[i];
    const auto pace = as_tensor(cast(room, sample.type())) / maximum(sizes[i] - 1, 1);
    const auto step = along(arange(sizes[i]), axis, x.rank());
    const auto first =
        where(step == sizes[i] - 1, room, cast((step + sample) * pace, Type::Int64) - cast(sample * pace, Type::Int64));
    auto shape = x.sizes();
    shape[axis] = sizes[i];
    Values candidates;
    for (const auto offset : counting(0, kernel[i]))
      candidates.push_back(gather(x, axis, expand(first + offset, shape)));
    const auto best = first + extreme_index(true, stack(candidates, 0), 0, false);
    x = gather(x, axis, best);
    indices = gather(indices, axis, best);
  }
  return Values{with_rank(x, call.tensor("self").rank()), with_rank(indices, call.tensor("self").rank())};
}

Argument lower_max_unpool(std::int64_t spatial, const Call& call) {
  const auto x = flatten(call.tensor("self"), -spatial);
  const auto sizes = per_axis(call, "output_size", spatial);
  const auto blank = full(joined(x.sizes(0, -1), {product(sizes)}), 0, x.type());
  const auto places = within(flatten(call.tensor("indices"), -spatial), product(sizes));
  return unflatten(scatter(blank, -1, places, x), -1, sizes);
}

}  // namespace

void add_pooling(Table& table) {
  for (const auto spatial : counting(1, 4)) {
    const auto add = [&](const char* stem, const char* suffix, Argument (*lowering)(std::int64_t, const Call&)) {
      table.add(stem + std::to_string(spatial) + "d" + suffix, std::bind_front(lowering, spatial));
    };
    add("max_pool", "", lower_max_pool);
    add("max_pool", "_with_indices", lower_max_pool);
    add("avg_pool", "", lower_average_pool);
    add("adaptive_avg_pool", "", lower_adaptive_average);
    add("adaptive_max_pool", "", lower_adaptive_max);
    if (spatial == 1) continue;
    add("_adaptive_avg_pool", "", lower_adaptive_average);
    add("fractional_max_pool", "", lower_fractional_max);
    add("max_unpool", "", lower_max_unpool);
  }
}

}  // namespace kiln::onnx
