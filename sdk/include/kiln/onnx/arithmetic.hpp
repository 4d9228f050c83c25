#pragma once

// Elementwise arithmetic on values, with PyTorch's broadcasting and type promotion. Constants are folded.

#include <kiln/onnx/builder.hpp>

namespace kiln::onnx {

/// Converts to a type, and adds no node if `x` has it already.
Value cast(const Value& x, Type type);
/// Works as `torch.result_type`: tensors outrank those with no dimensions, and those outrank numbers.
Type common_type(const Values& operands);
/// Casts each operand to their common type.
Values promoted(const Values& operands);
/// Casts integers to float32, or to float64 if they are Python numbers.
Value floating(const Value& x);
/// Casts integers and the 16-bit types to float32, in which PyTorch computes them.
Value widened(const Value& x);

// These give the ends of a type's range, which are infinite where it has infinities.
Value lowest(Type type);
Value highest(Type type);

// These compute as PyTorch's operators do, so `/` is true division. Adding 0 or multiplying by 1 adds no node.
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator-(const Value& x);

/// Divides, and rounds down.
Value floor_divide(const Value& a, const Value& b);
/// Divides an integer by a positive one, and rounds up.
Value ceil_divide(const Value& a, const Value& b);
/// Divides, and rounds towards zero.
Value trunc_divide(const Value& a, const Value& b);
/// Gives the remainder with the sign of `b`, as Python does.
Value operator%(const Value& a, const Value& b);
/// Gives the remainder with the sign of `a`, as C does.
Value fmod(const Value& a, const Value& b);
/// Raises to a power. An integer to a constant positive power is exact.
Value pow(const Value& base, const Value& exponent);

// These compare elements in the graph, and give booleans there. `Value::is` compares the values themselves.
Value operator==(const Value& a, const Value& b);
Value operator!=(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator>=(const Value& a, const Value& b);

// These take any value for its truth, and always compute both operands.
Value operator&&(const Value& a, const Value& b);
Value operator||(const Value& a, const Value& b);
Value operator!(const Value& x);
/// Takes each element from `yes` where the condition is true, and from `no` elsewhere.
Value where(const Value& condition, const Value& yes, const Value& no);

// These give the smaller and the larger of each pair of elements.
Value minimum(const Value& a, const Value& b);
Value maximum(const Value& a, const Value& b);
/// Keeps each element between two bounds, either of which may be absent.
Value clamp(const Value& x, const Value& low, const Value& high);

// These work as PyTorch's functions of the same names, and keep the type.
Value abs(const Value& x);
Value floor(const Value& x);
Value ceil(const Value& x);
Value trunc(const Value& x);

// These give floats for integers too. The last two are accurate near zero, where the plain formulas are not.
Value exp(const Value& x);
Value log(const Value& x);
Value sqrt(const Value& x);
Value expm1(const Value& x);
Value log1p(const Value& x);

// These test each element, and are false for any integer.
Value is_nan(const Value& x);
Value is_infinite(const Value& x);

}  // namespace kiln::onnx
