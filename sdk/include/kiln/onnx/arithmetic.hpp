#pragma once

// Elementwise arithmetic on values, with PyTorch's broadcasting and type promotion. Constants are folded.

#include <kiln/onnx/builder.hpp>

namespace kiln::onnx {

Value cast(const Value& x, Type type);
/// As `torch.result_type`: tensors outrank those with no dimensions, and those outrank numbers.
Type common_type(const Values& operands);
Values promoted(const Values& operands);
/// Integers become float32.
Value floating(const Value& x);
/// Integers and the 16-bit types become float32, in which PyTorch computes them.
Value widened(const Value& x);

/// The ends of a type's range, which are infinite where it has infinities.
Value lowest(Type type);
Value highest(Type type);

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
/// True division.
Value operator/(const Value& a, const Value& b);
Value operator-(const Value& x);

Value floor_divide(const Value& a, const Value& b);
Value ceil_divide(const Value& a, const Value& b);
Value trunc_divide(const Value& a, const Value& b);
/// With the sign of `b`, as in Python.
Value operator%(const Value& a, const Value& b);
/// With the sign of `a`, as in C.
Value fmod(const Value& a, const Value& b);
Value pow(const Value& base, const Value& exponent);

Value operator==(const Value& a, const Value& b);
Value operator!=(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator>=(const Value& a, const Value& b);

// These take any value for its truth.
Value operator&&(const Value& a, const Value& b);
Value operator||(const Value& a, const Value& b);
Value operator!(const Value& x);
Value where(const Value& condition, const Value& yes, const Value& no);

Value minimum(const Value& a, const Value& b);
Value maximum(const Value& a, const Value& b);
Value clamp(const Value& x, const Value& low, const Value& high);

Value abs(const Value& x);
Value floor(const Value& x);
Value ceil(const Value& x);
Value trunc(const Value& x);
Value exp(const Value& x);
Value log(const Value& x);
Value sqrt(const Value& x);
/// Accurate near zero, where the plain formulas are not.
Value expm1(const Value& x);
Value log1p(const Value& x);
Value is_nan(const Value& x);
Value is_infinite(const Value& x);

}  // namespace kiln::onnx
