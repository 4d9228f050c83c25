#include <numbers>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

using Operator = std::function<Value(const Value&, const Value&)>;

Lowering pairwise(Operator function) {
  return [function = std::move(function)](const Call& call) { return function(call.operand(0), call.operand(1)); };
}

Lowering on_real_pairs(Operator function) {
  return [function = std::move(function)](const Call& call) {
    const auto both = promoted({call.operand(0), call.operand(1)});
    return function(floating(both[0]), floating(both[1]));
  };
}

Lowering dividing(Operator function) {
  return pairwise(
      [function = std::move(function)](const Value& a, const Value& b) { return function(a, divisor(a, b)); });
}

/// `alpha` takes no part in type promotion.
Value scaled_by_alpha(const Call& call, const Value& x, const Value& other) {
  const auto alpha = call.tensor_or("alpha", 1);
  const auto type = common_type({x, other});
  return alpha.is_constant(1) ? x : as_tensor(cast(x, type)) * cast(alpha, type);
}

Argument lower_div(const Call& call) {
  const auto mode = call.constant_or<std::string>("rounding_mode", "");
  const auto [a, b] = std::pair(call.operand(0), call.operand(1));
  return mode == "floor" ? floor_divide(a, divisor(a, b)) : mode == "trunc" ? trunc_divide(a, divisor(a, b)) : a / b;
}

Argument lower_pow(const Call& call) {
  const auto [base, exponent] = std::pair(call.operand(0), call.operand(1));
  if (is_floating(common_type({base, exponent})) || exponent.as_int() >= 0) return pow(base, exponent);
  // An integer to a negative power is 0, unless it is 1 or -1.
  const auto type = common_type({base, exponent});
  return where(exponent < 0 && abs(base) != 1, scalar(type, 0.0), pow(base, abs(exponent)));
}

/// Negative zero counts, which only its reciprocal shows.
Value has_sign_bit(const Value& x) { return x.is_floating() ? x < 0 || 1 / x < 0 : x < 0; }

/// A product, since ONNX Runtime's Where loses the sign of a zero.
Value with_sign_of(const Value& x, const Value& other) {
  return abs(x) * cast(where(has_sign_bit(other), -1, 1), x.type());
}

Value arctangent(const Value& y, const Value& x) {
  const auto ratio = where(abs(x) == abs(y), cast(y != 0, y.type()), abs(y / x));
  const auto angle = emit("Atan", {ratio});
  return with_sign_of(where(has_sign_bit(x), std::numbers::pi - angle, angle), y);
}

Value log_add_exp(const Value& a, const Value& b) {
  return where(a == b, a + std::numbers::ln2, maximum(a, b) + log1p(exp(-abs(a - b))));
}

Lowering bitwise(const char* logical, const char* name) {
  return pairwise([=](const Value& a, const Value& b) {
    return emit(common_type({a, b}) == Type::Bool ? logical : name, promoted({a, b}));
  });
}

Lowering shift(bool is_left) {
  return pairwise([=](const Value& a, const Value& b) {
    const auto x = cast(a, Type::Int64);
    const auto factor = b.as_int() >= 0 && b.as_int() < 63 ? Value(std::int64_t{1} << *b.as_int())
                                                           : pow(2, clamp(cast(b, Type::Int64), 0, 62));
    const auto shifted =
        is_left ? where(b < 0 || b > 62, 0, x * factor) : floor_divide(x, where(b < 0, std::int64_t{1} << 62, factor));
    return cast(shifted, common_type({a, b}));
  });
}

Value is_close(const Call& call) {
  const auto both = promoted({call.operand(0), call.operand(1)});
  const auto [a, b] = std::pair(floating(both[0]), floating(both[1]));
  const auto gap = abs(a - b);
  const auto close = a == b || (!is_infinite(gap) && gap <= call.tensor("atol") + call.tensor("rtol") * abs(b));
  return call.flag("equal_nan") ? close || (is_nan(a) && is_nan(b)) : close;
}

Argument lower_equal(const Call& call) {
  const auto [a, b] = std::pair(call.operand(0), call.operand(1));
  if (a.rank() != b.rank()) return false;
  const auto shared = minimum(a.numel(), b.numel());
  auto is_equal = all_of(narrow(flatten(a), 0, 0, shared) == narrow(flatten(b), 0, 0, shared));
  for (const auto axis : counting(0, a.rank())) is_equal = is_equal && a.size(axis) == b.size(axis);
  return is_equal;
}

Argument lower_clamp(const Call& call) {
  const auto [low, high] = std::pair(call.tensor_or("min"), call.tensor_or("max"));
  Values operands{call.tensor("self"), low, high};
  std::erase_if(operands, [](const Value& each) { return !each.exists(); });
  return clamp(cast(operands.front(), common_type(operands)), low, high);
}

Argument lower_lerp(const Call& call) {
  const auto [start, end, weight] = std::tuple(call.tensor("self"), call.tensor("end"), call.tensor("weight"));
  return where(abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight));
}

Argument lower_where(const Call& call) { return where(as_tensor(call.operand(0)), call.operand(1), call.operand(2)); }

Argument lower_masked_fill(const Call& call) {
  const auto x = call.tensor("self");
  return where(call.tensor("mask"), as_tensor(cast(call.tensor("value"), x.type())), x);
}

void add_comparisons(Table& table) {
  table.add("eq.Tensor eq.Scalar", pairwise(std::equal_to()));
  table.add("ne.Tensor ne.Scalar not_equal.Tensor not_equal.Scalar", pairwise(std::not_equal_to()));
  table.add("lt.Tensor lt.Scalar less.Tensor less.Scalar", pairwise(std::less()));
  table.add("le.Tensor le.Scalar less_equal.Tensor less_equal.Scalar", pairwise(std::less_equal()));
  table.add("gt.Tensor gt.Scalar greater.Tensor greater.Scalar", pairwise(std::greater()));
  table.add("ge.Tensor ge.Scalar greater_equal.Tensor greater_equal.Scalar", pairwise(std::greater_equal()));
  table.add("isclose", is_close);
  table.add("allclose", [](const Call& call) { return all_of(is_close(call)); });
  table.add("equal", lower_equal);
  table.add("maximum max.other", pairwise(maximum));
  table.add("minimum min.other", pairwise(minimum));
  table.add("fmax", pairwise([](const Value& a, const Value& b) { return where(a > b || is_nan(b), a, b); }));
  table.add("fmin", pairwise([](const Value& a, const Value& b) { return where(a < b || is_nan(b), a, b); }));
  table.add("clamp clamp.Tensor clip clip.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor", lower_clamp);
  table.add("where.self where.ScalarSelf where.ScalarOther where.Scalar", lower_where);
  table.add("masked_fill.Scalar masked_fill.Tensor", lower_masked_fill);
  table.add("heaviside", pairwise([](const Value& x, const Value& at_zero) {
              return where(x == 0, at_zero, cast(x > 0, x.type()));
            }));
}

void add_bit_operators(Table& table) {
  table.add("logical_and", pairwise(std::logical_and()));
  table.add("logical_or", pairwise(std::logical_or()));
  table.add("logical_xor", pairwise([](const Value& a, const Value& b) {
              return emit("Xor", {cast(a, Type::Bool), cast(b, Type::Bool)});
            }));
  table.add("bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor __and__.Tensor __and__.Scalar",
            bitwise("And", "BitwiseAnd"));
  table.add("bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor __or__.Tensor __or__.Scalar",
            bitwise("Or", "BitwiseOr"));
  table.add("bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor __xor__.Tensor __xor__.Scalar",
            bitwise("Xor", "BitwiseXor"));
  table.add(
      "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor __lshift__.Tensor "
      "__lshift__.Scalar",
      shift(true));
  table.add(
      "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor "
      "__rshift__.Tensor __rshift__.Scalar",
      shift(false));
  table.add("signbit", [](const Call& call) { return has_sign_bit(call.operand(0)); });
}

}  // namespace

void add_binary(Table& table) {
  add_comparisons(table);
  add_bit_operators(table);
  table.add("add.Tensor add.Scalar",
            [](const Call& call) { return call.operand(0) + scaled_by_alpha(call, call.operand(1), call.operand(0)); });
  table.add("sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar",
            [](const Call& call) { return call.operand(0) - scaled_by_alpha(call, call.operand(1), call.operand(0)); });
  table.add("rsub.Tensor rsub.Scalar",
            [](const Call& call) { return call.operand(1) - scaled_by_alpha(call, call.operand(0), call.operand(1)); });
  table.add("mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", pairwise(std::multiplies()));
  table.add(
      "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode divide.Tensor divide.Scalar divide.Tensor_mode "
      "divide.Scalar_mode true_divide.Tensor true_divide.Scalar",
      lower_div);
  table.add("floor_divide floor_divide.Scalar", dividing(floor_divide));
  table.add("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", dividing(std::modulus()));
  table.add("fmod.Tensor fmod.Scalar", dividing(fmod));
  table.add("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", lower_pow);
  table.add("float_power.Tensor_Tensor float_power.Tensor_Scalar float_power.Scalar",
            pairwise([](const Value& a, const Value& b) { return pow(cast(a, Type::Double), cast(b, Type::Double)); }));
  table.add("ldexp.Tensor", pairwise([](const Value& a, const Value& b) { return a * pow(2.0, b); }));
  table.add("atan2 arctan2", on_real_pairs(arctangent));
  table.add("copysign.Tensor copysign.Scalar", on_real_pairs(with_sign_of));
  table.add("hypot", on_real_pairs([](const Value& a, const Value& b) { return sqrt(a * a + b * b); }));
  table.add("logaddexp", on_real_pairs(log_add_exp));
  table.add("logaddexp2", on_real_pairs([](const Value& a, const Value& b) {
              return log_add_exp(a * std::numbers::ln2, b * std::numbers::ln2) / std::numbers::ln2;
            }));
  table.add("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other special_xlogy",
            on_real_pairs([](const Value& x, const Value& y) { return where(x == 0 && !is_nan(y), 0, x * log(y)); }));
  table.add("special_xlog1py",
            on_real_pairs([](const Value& x, const Value& y) { return where(x == 0 && !is_nan(y), 0, x * log1p(y)); }));
  table.add("lerp.Scalar lerp.Tensor", lower_lerp);
  table.add("addcmul", [](const Call& call) {
    return call.operand(0) + call.tensor("value") * call.operand(1) * call.operand(2);
  });
  table.add("addcdiv", [](const Call& call) {
    return call.operand(0) + call.tensor("value") * call.operand(1) / call.operand(2);
  });
}

}  // namespace kiln::onnx
