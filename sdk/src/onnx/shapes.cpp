#include <algorithm>
#include <limits>
#include <numeric>

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/onnx/shapes.hpp>

namespace kiln::onnx {
namespace {

/// The dimension that -1 stands for, where the other sizes cancel all of the input's symbols but one.
Dim remaining_dim(Shape input, const Shape& others) {
  std::int64_t divisor = 1;
  for (const auto& dim : others) {
    const auto same = std::ranges::find(input, dim);
    if (same != input.end()) {
      input.erase(same);
    } else if (dim.size) {
      divisor *= *dim.size;
    } else {
      return {};
    }
  }
  std::int64_t count = 1;
  for (const auto& dim : input) count *= dim.size.value_or(1);
  std::erase_if(input, [](const Dim& dim) { return dim.size.has_value(); });
  if (input.empty() && divisor != 0) return {count / divisor};
  return input.size() == 1 && count == divisor ? input.front() : Dim();
}

Value with_axes(const char* name, const Value& x, Ints axes) {
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  return opset() < 13 ? emit(name, {x}, {{"axes", axes}}) : emit(name, {x, ints(axes)});
}

}  // namespace

Ints counting(std::int64_t first, std::int64_t last) {
  Ints numbers(std::max<std::int64_t>(last - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Values values_of(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Value product(const Values& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), Value(1), std::multiplies());
}

Value vector_of(const Values& numbers) {
  Ints fixed;
  Values parts;
  for (const auto& number : numbers) {
    if (number.as_int()) fixed.push_back(*number.as_int());
    parts.push_back(number.as_int() ? ints({fixed.back()}) : with_rank(cast(number, Type::Int64), 1));
  }
  return fixed.size() == numbers.size() ? ints(fixed) : concat(parts, 0);
}

Shape shape_from(const Values& sizes) {
  Shape shape;
  for (const auto& size : sizes)
    shape.push_back(size.as_int() >= 0 ? Dim{size.as_int()} : Dim{{}, size.facts().symbol});
  return shape;
}

Shape common_shape(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) throw Unsupported("the rank of a tensor would depend on the run");
  Shape common;
  for (std::size_t i = 0; i < a.size(); ++i) common.push_back(a[i] == b[i] ? a[i] : Dim());
  return common;
}

Value broadcast_size(const Value& a, const Value& b) {
  if (a.is(b) || b.is_constant(1) || (a.as_int() && !a.is_constant(1))) return a;
  return a.is_constant(1) || b.as_int() ? b : where(a == 1, b, a);
}

Values broadcast_sizes(const Values& tensors) {
  Values sizes;
  for (const auto& tensor : tensors) {
    if (tensor.rank() > std::ssize(sizes)) sizes.insert(sizes.begin(), tensor.rank() - sizes.size(), 1);
    for (const auto axis : counting(-tensor.rank(), 0)) {
      auto& size = sizes[sizes.size() + axis];
      size = broadcast_size(size, tensor.size(axis));
    }
  }
  return sizes;
}

Value full(const Values& sizes, const Value& fill, Type type) { return expand(as_tensor(cast(fill, type)), sizes); }

Value arange(const Value& count) {
  const auto range = emit("Range", {0, cast(count, Type::Int64), 1});
  return with_shape(range, shape_from({count}));
}

Value positions(const Value& x, std::int64_t axis) { return along(arange(x.size(axis)), x.axis(axis), x.rank()); }

Value reshape(const Value& x, const Values& sizes) {
  auto shape = shape_from(sizes);
  auto spelled = sizes;
  const auto free = std::ranges::find_if(sizes, [](const Value& size) { return size.is_constant(-1); }) - sizes.begin();
  if (free < std::ssize(sizes)) {
    auto others = shape;
    others.erase(others.begin() + free);
    shape[free] = remaining_dim(x.shape(), others);
    if (shape[free].size) spelled[free] = *shape[free].size;
  }
  if (shape == x.shape()) return as_tensor(x);

  // A zero copies the input's size. That spares computing the shape, and lets a runtime fuse what is around it.
  auto copying = spelled;
  for (std::size_t i = 0; i < std::min(shape.size(), x.shape().size()); ++i) {
    if (!shape[i].size && shape[i] == x.shape()[i]) copying[i] = Value();
  }
  if (std::ranges::all_of(copying,
                          [](const Value& size) { return !size.exists() || size.as_int().value_or(0) != 0; })) {
    std::ranges::replace_if(copying, std::not_fn(&Value::exists), Value(0));
    return with_shape(emit("Reshape", {x, vector_of(copying)}), shape);
  }
  if (std::ranges::count(shape, Dim{0}) > 0) require_opset(14, "a shape with a zero");
  const auto literal_zeros = opset() < 14 ? Attributes() : Attributes{{"allowzero", 1}};
  return with_shape(emit("Reshape", {x, vector_of(spelled)}, literal_zeros), shape);
}

Value flatten(const Value& x, std::int64_t first, std::int64_t last) {
  if (x.rank() == 0) return unsqueeze(x, {0});
  const auto [from, to] = std::pair(x.axis(first), x.axis(last) + 1);
  if (from == 1 && to == x.rank() && to > 2) return emit("Flatten", {x}, {{"axis", 1}});
  return reshape(x, joined(joined(x.sizes(0, from), {product(x.sizes(from, to))}), x.sizes(to)));
}

Value unflatten(const Value& x, std::int64_t axis, const Values& sizes) {
  return reshape(x, joined(joined(x.sizes(0, x.axis(axis)), sizes), x.sizes(x.axis(axis) + 1)));
}

Value unsqueeze(const Value& x, const Ints& axes) {
  Ints places;
  for (const auto axis : axes) places.push_back(axis < 0 ? axis + x.rank() + std::ssize(axes) : axis);
  return with_axes("Unsqueeze", x, places);
}

Value squeeze(const Value& x, const Ints& axes) {
  Ints places;
  for (const auto axis : axes) places.push_back(x.axis(axis));
  return with_axes("Squeeze", x, places);
}

Value with_rank(const Value& x, std::int64_t rank) {
  return rank > x.rank() ? unsqueeze(x, counting(0, rank - x.rank())) : squeeze(x, counting(0, x.rank() - rank));
}

Value along(const Value& vector, std::int64_t axis, std::int64_t rank) {
  auto others = counting(0, rank);
  std::erase(others, axis);
  return unsqueeze(vector, others);
}

Value expand(const Value& x, const Values& sizes) {
  auto shape = shape_from(sizes);
  if (shape == x.shape()) return x;
  return with_shape(emit("Expand", {x, vector_of(sizes)}), shape);
}

Value permute(const Value& x, const Ints& order) {
  Ints axes;
  for (const auto axis : order) axes.push_back(x.axis(axis));
  return std::ranges::is_sorted(axes) ? x : emit("Transpose", {x}, {{"perm", axes}});
}

Value transpose(const Value& x, std::int64_t first, std::int64_t second) {
  auto order = counting(0, x.rank());
  std::swap(order[x.axis(first)], order[x.axis(second)]);
  return permute(x, order);
}

Value move_axes(const Value& x, const Ints& from, const Ints& to) {
  Ints order(x.rank(), -1);
  auto rest = counting(0, x.rank());
  for (std::size_t i = 0; i < from.size(); ++i) std::erase(rest, order[x.axis(to.at(i))] = x.axis(from[i]));
  for (const auto axis : rest) *std::ranges::find(order, -1) = axis;
  return permute(x, order);
}

}  // namespace kiln::onnx
