#pragma once

// Making, reshaping, cutting and reducing values, in whatever way the opset spells it. Sizes may be dynamic, and an
// axis may count from the end unless a comment says otherwise.

#include <functional>

#include <kiln/onnx/builder.hpp>

namespace kiln::onnx {

/// Lists `first`, `first + 1` and so on, short of `last`.
Ints counting(std::int64_t first, std::int64_t last);
/// Makes each integer a Python number.
Values values_of(const Ints& numbers);
/// Lists the values of `first`, and then those of `second`.
Values joined(Values first, const Values& second);
/// Multiplies the numbers, and gives 1 for none.
Value product(const Values& numbers);

/// Puts numbers in one vector of int64, which is a constant if they all are.
Value vector_of(const Values& numbers);
/// Tells what is known of the dimensions that have these sizes.
Shape shape_from(const Values& sizes);
/// Gives the size that two sizes broadcast to.
Value broadcast_size(const Value& a, const Value& b);
/// Gives the sizes that these tensors broadcast to.
Values broadcast_sizes(const Values& tensors);

/// Makes a tensor whose every element is `fill`.
Value full(const Values& sizes, const Value& fill, Type type);
/// Makes the vector of 0, 1 and so on, short of `count`.
Value arange(const Value& count);
/// Gives each element's index along an axis, shaped to broadcast against `x`.
Value positions(const Value& x, std::int64_t axis);

/// Gives the same elements these sizes, one of which may be -1.
Value reshape(const Value& x, const Values& sizes);
/// Merges the axes from `first` to `last`, both included.
Value flatten(const Value& x, std::int64_t first = 0, std::int64_t last = -1);
/// Splits an axis into several of these sizes.
Value unflatten(const Value& x, std::int64_t axis, const Values& sizes);
/// Adds dimensions of size 1, at these axes of the result.
Value unsqueeze(const Value& x, const Ints& axes);
/// Drops these axes, which must have size 1.
Value squeeze(const Value& x, const Ints& axes);
/// Adds or drops leading dimensions of size 1.
Value with_rank(const Value& x, std::int64_t rank);
/// Makes a vector a tensor of this rank that varies along one axis, which counts from the front.
Value along(const Value& vector, std::int64_t axis, std::int64_t rank);
/// Broadcasts to these sizes.
Value expand(const Value& x, const Values& sizes);

/// Puts the axes in this order.
Value permute(const Value& x, const Ints& order);
/// Swaps two axes.
Value transpose(const Value& x, std::int64_t first = -2, std::int64_t second = -1);
/// Moves some axes to new places, and keeps the order of the others.
Value move_axes(const Value& x, const Ints& from, const Ints& to);

/// Works as `x[start:end:step]` along an axis. Either bound may be absent.
Value slice(const Value& x, std::int64_t axis, const Value& start, const Value& end, const Value& step = 1);
/// Takes `length` elements from a start that is not negative.
Value narrow(const Value& x, std::int64_t axis, const Value& start, const Value& length);
/// Reverses the elements along an axis.
Value flip(const Value& x, std::int64_t axis);
/// Replaces an axis by the dimensions of `index`, whose elements may count from the end.
Value take(const Value& x, std::int64_t axis, const Value& index);
/// Cuts an axis into runs of these lengths. Runs of a weight's rows become weights of their own.
Values pieces(const Value& x, std::int64_t axis, const Values& lengths);
/// Gives each slice along an axis, whose size must be fixed.
Values unbind(const Value& x, std::int64_t axis);
/// Joins tensors along an axis that they have, in their common type.
Value concat(const Values& parts, std::int64_t axis);
/// Joins tensors along a new axis.
Value stack(const Values& parts, std::int64_t axis);

/// Works as `torch.gather`.
Value gather(const Value& x, std::int64_t axis, const Value& index);
/// Works as `torch.scatter`. `reduction` is "add", "mul", "max" or "min", if it is not empty.
Value scatter(const Value& x, std::int64_t axis, const Value& index, const Value& source,
              const std::string& reduction = {});

/// Picks or rearranges the elements of any tensor of one shape, without computing with them.
using View = std::function<Value(const Value&)>;
/// Gives, for each element of a view, its place among the elements of `base`.
Value places_in(const Value& base, const View& view);
/// Gives what `base` becomes when `content` is written into a view of it.
Value write_through(const Value& base, const View& view, const Value& content);

/// Reduces by "Sum", "Mean", "Prod", "L2", "Max" or "Min". With no axes, nothing is reduced.
Value reduce(const std::string& operation, const Value& x, const Ints& axes, bool keeps_axes = false);
/// Tells whether any element along these axes is true.
Value any(const Value& x, const Ints& axes, bool keeps_axes = false);
/// Tells whether every element is true.
Value all_of(const Value& x);
/// Gives the running sums along an axis.
Value cumsum(const Value& x, std::int64_t axis);

/// Makes a sequence of these tensors. An empty one takes its type and rank from `like`.
Value sequence_of(const Values& items, const Value& like = {});
/// Keeps the dimensions in which two shapes agree, and leaves the others unknown. It throws if their ranks differ.
Shape common_shape(const Shape& a, const Shape& b);

}  // namespace kiln::onnx
