#pragma once

// Making, reshaping, cutting and reducing values, in whatever way the opset spells it. Sizes may be dynamic.

#include <functional>

#include <kiln/onnx/builder.hpp>

namespace kiln::onnx {

/// `first`, `first + 1` and so on, short of `last`.
Ints counting(std::int64_t first, std::int64_t last);
Values values_of(const Ints& numbers);
Values joined(Values first, const Values& second);
Value product(const Values& numbers);

/// Numbers as one vector of int64.
Value vector_of(const Values& numbers);
/// What sizes say of the dimensions that they make.
Shape shape_from(const Values& sizes);
Value broadcast_size(const Value& a, const Value& b);
Values broadcast_sizes(const Values& tensors);

Value full(const Values& sizes, const Value& fill, Type type);
/// 0, 1 and so on, short of `count`.
Value arange(const Value& count);
/// Each element's index along an axis, shaped to broadcast against `x`.
Value positions(const Value& x, std::int64_t axis);

/// One size may be -1.
Value reshape(const Value& x, const Values& sizes);
Value flatten(const Value& x, std::int64_t first = 0, std::int64_t last = -1);
Value unflatten(const Value& x, std::int64_t axis, const Values& sizes);
/// The axes are those of the result.
Value unsqueeze(const Value& x, const Ints& axes);
Value squeeze(const Value& x, const Ints& axes);
/// Adds or drops leading dimensions of size 1.
Value with_rank(const Value& x, std::int64_t rank);
/// A vector as a tensor of this rank that varies along one axis.
Value along(const Value& vector, std::int64_t axis, std::int64_t rank);
Value expand(const Value& x, const Values& sizes);

Value permute(const Value& x, const Ints& order);
Value transpose(const Value& x, std::int64_t first = -2, std::int64_t second = -1);
Value move_axes(const Value& x, const Ints& from, const Ints& to);

/// As `x[start:end:step]` along an axis. Either bound may be absent.
Value slice(const Value& x, std::int64_t axis, const Value& start, const Value& end, const Value& step = 1);
/// `length` elements from a start that is not negative.
Value narrow(const Value& x, std::int64_t axis, const Value& start, const Value& length);
Value flip(const Value& x, std::int64_t axis);
/// Replaces an axis by the dimensions of `index`, which may count from the end.
Value take(const Value& x, std::int64_t axis, const Value& index);
Values pieces(const Value& x, std::int64_t axis, const Values& lengths);
Values unbind(const Value& x, std::int64_t axis);
Value concat(const Values& parts, std::int64_t axis);
Value stack(const Values& parts, std::int64_t axis);

/// As `torch.gather` and `torch.scatter`. `reduction` is "add", "mul", "max" or "min", if not empty.
Value gather(const Value& x, std::int64_t axis, const Value& index);
Value scatter(const Value& x, std::int64_t axis, const Value& index, const Value& source,
              const std::string& reduction = {});

/// Picks or rearranges the elements of any tensor of one shape, without computing with them.
using View = std::function<Value(const Value&)>;
/// For each element of a view, its place among the elements of `base`.
Value places_in(const Value& base, const View& view);
/// What `base` becomes when `content` is written into a view of it.
Value write_through(const Value& base, const View& view, const Value& content);

/// `operation` is "Sum", "Mean", "Prod", "L2", "Max" or "Min". With no axes, nothing is reduced.
Value reduce(const std::string& operation, const Value& x, const Ints& axes, bool keeps_axes = false);
Value any(const Value& x, const Ints& axes, bool keeps_axes = false);
/// Whether every element is true.
Value all_of(const Value& x);
Value cumsum(const Value& x, std::int64_t axis);

/// A sequence of these tensors. An empty one takes its type and rank from `like`.
Value sequence_of(const Values& items, const Value& like = {});
/// What all items have in common, where some have one shape and some the other.
Shape common_shape(const Shape& a, const Shape& b);

}  // namespace kiln::onnx
