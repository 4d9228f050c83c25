#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include <kiln/onnx/arithmetic.hpp>

namespace kiln::onnx {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

int category(Type type) { return is_floating(type) ? 2 : type == Type::Bool ? 0 : 1; }

Type wider(Type a, Type b) {
  using enum Type;
  constexpr std::array order{Bool, UInt8, Int8, Int16, Int32, Int64, BFloat16, Half, Float, Double};
  const auto are = [&](Type one, Type other) { return (a == one && b == other) || (a == other && b == one); };
  if (are(UInt8, Int8)) return Int16;
  if (are(BFloat16, Half)) return Float;
  return std::ranges::find(order, a) < std::ranges::find(order, b) ? b : a;
}

bool are_numbers(const Values& operands) {
  return std::ranges::all_of(operands, [](const Value& operand) { return operand.facts().is_number; });
}

/// Numbers give a number, and anything else a tensor.
Value like(const Value& result, const Values& operands) {
  return are_numbers(operands) ? as_number(result) : as_tensor(result);
}

template <class Fold>
Value binary(const char* name, const Value& a, const Value& b, Fold fold) {
  const auto operands = promoted({a, b});
  const auto& [x, y] = std::tie(operands[0], operands[1]);
  const auto folded = [&](auto result) {
    if constexpr (std::is_same_v<decltype(result), bool>) return scalar(Type::Bool, std::int64_t{result});
    return scalar(x.type(), result);
  };
  if (x.as_int() && y.as_int()) return like(folded(fold(*x.as_int(), *y.as_int())), {a, b});
  if (x.as_double() && y.as_double()) return like(folded(fold(*x.as_double(), *y.as_double())), {a, b});
  return like(emit(name, operands), {a, b});
}

Value unary(const char* name, const Value& x, double (*fold)(double)) {
  return like(x.as_double() ? scalar(x.type(), fold(*x.as_double())) : emit(name, {x}), {x});
}

/// `x` as an operation with `other` leaves it, where that changes no element.
Value unchanged(const Value& x, const Value& other) { return like(cast(x, common_type({x, other})), {x, other}); }

bool are_integers(const Value& a, const Value& b) { return !is_floating(common_type({a, b})); }

Value truth(const Value& x) { return cast(x, Type::Bool); }

Value integer_quotient(const Value& a, const Value& b) {
  if (b.is_constant(1)) return unchanged(a, b);
  return binary("Div", a, b, [](auto x, auto y) {
    if (y == 0) throw Unsupported("it divides by zero");
    return x / y;
  });
}

template <class T>
Value end_of_range(Type type, bool is_high) {
  return scalar(type, std::int64_t{is_high ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min()});
}

Value end_of_range(Type type, bool is_high) {
  switch (type) {
    case Type::Bool: return end_of_range<bool>(type, is_high);
    case Type::UInt8: return end_of_range<std::uint8_t>(type, is_high);
    case Type::Int8: return end_of_range<std::int8_t>(type, is_high);
    case Type::Int16: return end_of_range<std::int16_t>(type, is_high);
    case Type::Int32: return end_of_range<std::int32_t>(type, is_high);
    case Type::Int64: return end_of_range<std::int64_t>(type, is_high);
    default: return scalar(type, is_high ? infinity : -infinity);
  }
}

}  // namespace

Value cast(const Value& x, Type type) {
  if (x.type() == type) return x;
  if (x.facts().scalar) return like(scalar(type, *x.facts().scalar), {x});
  return like(emit("Cast", {x}, {{"to", static_cast<std::int64_t>(type)}}), {x});
}

Type common_type(const Values& operands) {
  std::array<std::optional<Type>, 3> by_standing;  // Numbers, tensors with no dimensions, and other tensors.
  for (const auto& operand : operands) {
    auto& type = by_standing.at(operand.facts().is_number ? 0 : operand.rank() == 0 ? 1 : 2);
    type = wider(type.value_or(operand.type()), operand.type());
  }
  if (by_standing[0] == Type::Double && !are_numbers(operands)) by_standing[0] = Type::Float;
  std::optional<Type> common;
  for (const auto& type : by_standing) {
    if (type && (!common || category(*type) >= category(*common))) common = type;
  }
  return common.value();
}

Values promoted(const Values& operands) {
  const auto type = common_type(operands);
  Values converted;
  for (const auto& operand : operands) converted.push_back(cast(operand, type));
  return converted;
}

Value floating(const Value& x) {
  return x.is_floating() ? x : cast(x, x.facts().is_number ? Type::Double : Type::Float);
}

Value widened(const Value& x) { return x.type() == Type::Double ? x : cast(x, Type::Float); }

Value lowest(Type type) { return end_of_range(type, false); }

Value highest(Type type) { return end_of_range(type, true); }

Value operator+(const Value& a, const Value& b) {
  if (a.is_constant(0) || b.is_constant(0)) return a.is_constant(0) ? unchanged(b, a) : unchanged(a, b);
  return common_type({a, b}) == Type::Bool ? a || b : binary("Add", a, b, std::plus());
}

Value operator-(const Value& a, const Value& b) {
  return b.is_constant(0) ? unchanged(a, b) : binary("Sub", a, b, std::minus());
}

Value operator*(const Value& a, const Value& b) {
  if (a.is_constant(1) || b.is_constant(1)) return a.is_constant(1) ? unchanged(b, a) : unchanged(a, b);
  return common_type({a, b}) == Type::Bool ? a && b : binary("Mul", a, b, std::multiplies());
}

Value operator/(const Value& a, const Value& b) {
  const auto type = !are_integers(a, b) ? common_type({a, b}) : are_numbers({a, b}) ? Type::Double : Type::Float;
  if (b.is_constant(1)) return like(cast(a, type), {a, b});
  const auto divide = [](auto x, auto y) { return static_cast<double>(x) / static_cast<double>(y); };
  return binary("Div", cast(a, type), cast(b, type), divide);
}

Value operator-(const Value& x) {
  return x.as_int() ? 0 - x : unary("Neg", x, [](double v) { return -v; });
}

Value floor_divide(const Value& a, const Value& b) {
  if (are_integers(a, b)) {
    const bool are_sizes = !a.facts().symbol.empty() && b.as_int() > 0;
    return integer_quotient(are_sizes || b.is_constant(1) ? a : a - a % b, b);
  }
  // `floor(a / b)` is one too high where the quotient rounds up to an integer.
  return where(b == 0, a / b, floor((a - a % b) / b + 0.5));
}

Value ceil_divide(const Value& a, const Value& b) { return floor_divide(a + (b - 1), b); }

Value trunc_divide(const Value& a, const Value& b) {
  return are_integers(a, b) ? integer_quotient(a, b) : trunc(a / b);
}

Value operator%(const Value& a, const Value& b) {
  // The guards of an exported ResNet divide sizes, and old opsets must take that model too.
  if (are_integers(a, b) && !(a.as_int() && b.as_int()) && opset() >= 13)
    return like(emit("Mod", promoted({a, b})), {a, b});
  const auto rest = fmod(a, b);
  return where(rest != 0 && (rest < 0) != (b < 0), rest + b, rest);
}

Value fmod(const Value& a, const Value& b) {
  if (are_integers(a, b)) return a - integer_quotient(a, b) * b;
  return like(emit("Mod", promoted({a, b}), {{"fmod", 1}}), {a, b});
}

Value pow(const Value& base, const Value& exponent) {
  const auto operands = promoted({base, exponent});
  const auto& x = operands.front();
  if (x.is_floating()) return like(emit("Pow", operands), {base, exponent});
  // ONNX Runtime raises integers in floating point, which drops the low digits.
  const auto power = exponent.as_int();
  if (!power || *power < 1) return like(emit("Pow", operands), {base, exponent});
  const auto half = *power > 1 ? pow(x, *power / 2) : Value(1);
  return like(*power % 2 == 0 ? half * half : half * half * x, {base, exponent});
}

Value operator==(const Value& a, const Value& b) {
  if (a.is(b) && !a.is_floating() && a.rank() == 0) return like(true, {a, b});
  return binary("Equal", a, b, std::equal_to());
}

Value operator!=(const Value& a, const Value& b) { return !(a == b); }

Value operator<(const Value& a, const Value& b) { return binary("Less", a, b, std::less()); }

Value operator<=(const Value& a, const Value& b) {
  if (a.is_constant(0) && !b.facts().symbol.empty()) return like(true, {a, b});
  // Before opset 16, ONNX infers no shape for it.
  return opset() < 16 ? a < b || a == b : binary("LessOrEqual", a, b, std::less_equal());
}

Value operator>(const Value& a, const Value& b) { return b < a; }

Value operator>=(const Value& a, const Value& b) { return b <= a; }

Value operator&&(const Value& a, const Value& b) {
  if (a.is_constant(1) || b.is_constant(1)) return like(truth(a.is_constant(1) ? b : a), {a, b});
  return binary("And", truth(a), truth(b), std::logical_and());
}

Value operator||(const Value& a, const Value& b) {
  if (a.is_constant(0) || b.is_constant(0)) return like(truth(a.is_constant(0) ? b : a), {a, b});
  if ((a.is_constant(1) || b.is_constant(1)) && a.rank() == 0 && b.rank() == 0) return like(true, {a, b});
  return binary("Or", truth(a), truth(b), std::logical_or());
}

Value operator!(const Value& x) {
  return unary("Not", truth(x), [](double v) { return v == 0 ? 1.0 : 0.0; });
}

Value where(const Value& condition, const Value& yes, const Value& no) {
  const auto choices = promoted({yes, no});
  if (const auto known = condition.as_double(); known && choices[*known != 0 ? 1 : 0].rank() == 0)
    return like(choices[*known != 0 ? 0 : 1], {condition, yes, no});
  if (choices[0].type() == Type::Bool) return (condition && yes) || (!condition && no);
  // A choice between two numbers that gives a tensor gives one of the default type.
  const bool is_default = are_numbers({yes, no}) && !are_numbers({condition}) && choices[0].is_floating();
  const auto type = is_default ? Type::Float : choices[0].type();
  return like(emit("Where", {truth(condition), cast(yes, type), cast(no, type)}), {condition, yes, no});
}

// ONNX Runtime's Min and Max compare some large int64 wrongly, and its comparisons do not.
Value minimum(const Value& a, const Value& b) {
  if (are_integers(a, b)) return where(b < a, b, a);
  return binary("Min", a, b, [](auto x, auto y) { return std::min(x, y); });
}

Value maximum(const Value& a, const Value& b) {
  if (are_integers(a, b)) return where(a < b, b, a);
  return binary("Max", a, b, [](auto x, auto y) { return std::max(x, y); });
}

Value clamp(const Value& x, const Value& low, const Value& high) {
  const bool can_clip = x.is_floating() && x.rank() > 0 && low.exists() && high.exists() && low.as_double() &&
                        low.as_double() <= high.as_double();
  if (can_clip && opset() < 11) return emit("Clip", {x}, {{"min", *low.as_double()}, {"max", *high.as_double()}});
  if (can_clip) return emit("Clip", promoted({x, low, high}));
  const auto raised = low.exists() ? maximum(x, low) : x;
  return high.exists() ? minimum(raised, high) : raised;
}

Value abs(const Value& x) { return x.as_int() ? maximum(x, -x) : unary("Abs", x, std::fabs); }

Value floor(const Value& x) { return x.is_floating() ? unary("Floor", x, std::floor) : x; }

Value ceil(const Value& x) { return x.is_floating() ? unary("Ceil", x, std::ceil) : x; }

Value trunc(const Value& x) { return x.is_floating() ? where(x < 0, ceil(x), floor(x)) : x; }

Value exp(const Value& x) { return unary("Exp", floating(x), std::exp); }

Value log(const Value& x) { return unary("Log", floating(x), std::log); }

Value sqrt(const Value& x) { return unary("Sqrt", floating(x), std::sqrt); }

Value expm1(const Value& x) {
  const auto v = floating(x);
  return where(abs(v) < 0.03, v * (1 + v * (0.5 + v * (1.0 / 6 + v / 24))), exp(v) - 1);
}

Value log1p(const Value& x) {
  const auto v = floating(x);
  return where(abs(v) < 0.02, v * (1 - v * (0.5 - v * (1.0 / 3 - v / 4))), log(1 + v));
}

Value is_nan(const Value& x) { return x.is_floating() ? like(emit("IsNaN", {x}), {x}) : x != x; }

Value is_infinite(const Value& x) { return x.is_floating() ? abs(x) == infinity : x != x; }

}  // namespace kiln::onnx
