#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

using std::numbers::pi;
using Function = std::function<Value(const Value&)>;

Lowering elementwise(Function function) {
  return [function = std::move(function)](const Call& call) { return function(call.operand(0)); };
}

/// For a function of real numbers: integers become float32, and the 16-bit types are rounded only once.
Lowering on_reals(Function function) {
  return [function = std::move(function)](const Call& call) {
    const auto x = floating(call.operand(0));
    return cast(function(widened(x)), x.type());
  };
}

Lowering standard(const char* name) {
  return elementwise([name](const Value& x) { return emit(name, {floating(x)}); });
}

Value sign_of(const Value& x) { return x.type() == Type::Bool ? x : cast(x > 0, x.type()) - cast(x < 0, x.type()); }

Value rounded(const Value& x) { return x.is_floating() ? emit("Round", {x}) : x; }

Argument lower_round_to_decimals(const Call& call) {
  const auto x = call.tensor("self");
  const auto decimals = call.integer("decimals");
  const auto power = std::pow(10.0, std::abs(decimals));
  if (!x.is_floating()) return x;
  return decimals < 0 ? rounded(x / power) * power : rounded(x * power) / power;
}

/// The published Chebyshev fit whose relative error stays below 1.2e-7, even where `1 - erf(x)` is all rounding.
Value complementary_error(const Value& x) {
  constexpr std::array terms{-0.82215223, 1.48851587, -1.13520398, 0.27886807, -0.18628806,
                             0.09678418,  0.37409196, 1.00002368,  -1.26551223};
  const auto t = 1 / (1 + 0.5 * abs(x));
  Value sum = 0.17087277;
  for (const auto term : terms) sum = sum * t + term;
  const auto tail = t * exp(sum - x * x);
  return where(x < 0, 2 - tail, tail);
}

/// Winitzki's estimate, and Newton steps on the tail.
Value inverse_error(const Value& x) {
  constexpr double a = 0.147;
  const auto logarithm = log1p(-x * x);
  const auto middle = 2 / (pi * a) + logarithm / 2;
  auto y = sqrt(abs(sqrt(middle * middle - logarithm / a) - middle));
  for (int step = 0; step < 2; ++step) {
    const auto miss = where(y < 1, abs(x) - emit("Erf", {y}), complementary_error(y) - (1 - abs(x)));
    y = y + miss * exp(y * y) * (std::sqrt(pi) / 2);
  }
  return where(abs(x) == 1, x * std::numeric_limits<double>::infinity(), sign_of(x) * y);
}

// The gamma functions reflect small arguments, and step up to where Stirling's series holds. The terms cancel, so they
// are computed in float64.
constexpr int steps_to_series = 8;

Value log_gamma(const Value& input) {
  const auto x = cast(input, Type::Double);
  auto z = where(x < 0.5, 1 - x, x);
  Value steps = 1;
  for (int step = 0; step < steps_to_series; ++step) steps = steps * std::exchange(z, z + 1);
  const auto series = (z - 0.5) * log(z) - z + std::log(2 * pi) / 2 + (1.0 / 12 - 1 / (360 * z * z)) / z - log(steps);
  return cast(where(x < 0.5, log(pi / abs(emit("Sin", {pi * (x - rounded(x))}))) - series, series), input.type());
}

Value digamma(const Value& input) {
  const auto x = cast(input, Type::Double);
  auto z = where(x < 0.5, 1 - x, x);
  Value steps = 0;
  for (int step = 0; step < steps_to_series; ++step) steps = steps + 1 / std::exchange(z, z + 1);
  const auto series = log(z) - 0.5 / z - (1.0 / 12 - 1 / (120 * z * z)) / (z * z) - steps;
  const auto reflected =
      where(x < 0 && x == rounded(x), std::nan(""), series - pi / emit("Tan", {pi * (x - rounded(x))}));
  return cast(where(x < 0.5, reflected, series), input.type());
}

Argument lower_logit(const Call& call) {
  auto x = floating(call.tensor("self"));
  if (call.has("eps")) x = where(x < call.tensor("eps"), call.tensor("eps"), minimum(x, 1 - call.tensor("eps")));
  return log(x / (1 - x));
}

Argument lower_nan_to_num(const Call& call) {
  const auto x = call.tensor("self");
  if (!x.is_floating()) return x;
  const double largest = x.type() == Type::Half       ? 65504
                         : x.type() == Type::BFloat16 ? 0x1.fep127
                         : x.type() == Type::Float    ? std::numeric_limits<float>::max()
                                                      : std::numeric_limits<double>::max();
  const auto high = where(x == highest(x.type()), call.tensor_or("posinf", largest), x);
  return where(is_nan(x), call.tensor_or("nan", 0.0),
               where(x == lowest(x.type()), call.tensor_or("neginf", -largest), high));
}

void add_transcendental(Table& table) {
  table.add("sin", standard("Sin"));
  table.add("cos", standard("Cos"));
  table.add("tan", standard("Tan"));
  table.add("asin arcsin", standard("Asin"));
  table.add("acos arccos", standard("Acos"));
  table.add("atan arctan", standard("Atan"));
  table.add("sinh", standard("Sinh"));
  table.add("cosh", standard("Cosh"));
  table.add("tanh", standard("Tanh"));
  table.add("asinh arcsinh", standard("Asinh"));
  table.add("acosh arccosh", standard("Acosh"));
  table.add("atanh arctanh", standard("Atanh"));
  table.add("erf special_erf", on_reals([](const Value& x) { return where(is_nan(x), x, emit("Erf", {x})); }));
  table.add("exp", elementwise(exp));
  table.add("log", elementwise(log));
  table.add("sqrt", elementwise(sqrt));
  table.add("reciprocal", standard("Reciprocal"));
  table.add("rsqrt", elementwise([](const Value& x) { return emit("Reciprocal", {sqrt(x)}); }));
  table.add("exp2 special_exp2", on_reals([](const Value& x) { return pow(2.0, x); }));
  table.add("expm1 special_expm1", on_reals(expm1));
  table.add("log1p special_log1p", on_reals(log1p));
  table.add("log2",
            on_reals([](const Value& x) { return cast(log(cast(x, Type::Double)) / std::numbers::ln2, x.type()); }));
  table.add("log10",
            on_reals([](const Value& x) { return cast(log(cast(x, Type::Double)) / std::numbers::ln10, x.type()); }));
  table.add("erfc special_erfc", on_reals(complementary_error));
  table.add("erfinv special_erfinv", on_reals(inverse_error));
  table.add("special_ndtr",
            on_reals([](const Value& x) { return 0.5 * complementary_error(x / -std::numbers::sqrt2); }));
  table.add("special_entr",
            on_reals([](const Value& x) { return where(x == 0, x, where(x < 0, lowest(x.type()), -x * log(x))); }));
  table.add("sinc special_sinc",
            on_reals([](const Value& x) { return where(x == 0, 1.0, emit("Sin", {x * pi}) / (x * pi)); }));
  table.add("lgamma special_gammaln", on_reals(log_gamma));
  table.add("digamma special_digamma special_psi", on_reals(digamma));
  table.add("special_ndtri", on_reals([](const Value& x) { return inverse_error(2 * x - 1) * std::numbers::sqrt2; }));
  table.add("logit special_logit", lower_logit);
  table.add("deg2rad", on_reals([](const Value& x) { return x * (pi / 180); }));
  table.add("rad2deg", on_reals([](const Value& x) { return x * (180 / pi); }));
}

}  // namespace

void add_unary(Table& table) {
  add_transcendental(table);
  table.add("abs absolute", elementwise(abs));
  table.add("neg negative", elementwise([](const Value& x) { return -x; }));
  table.add("square", elementwise([](const Value& x) { return pow(x, 2); }));
  table.add("sign sgn", elementwise(sign_of));
  table.add("angle", on_reals([](const Value& x) { return where(is_nan(x), x, cast(x < 0, x.type()) * pi); }));
  table.add("floor", elementwise(floor));
  table.add("ceil", elementwise(ceil));
  table.add("trunc fix", elementwise(trunc));
  table.add("frac", elementwise([](const Value& x) { return x - trunc(x); }));
  table.add("round", elementwise(rounded));
  table.add("round.decimals", lower_round_to_decimals);
  table.add("nan_to_num", lower_nan_to_num);

  table.add("logical_not", elementwise([](const Value& x) { return !x; }));
  table.add("bitwise_not", elementwise([](const Value& x) { return x.type() == Type::Bool ? !x : -1 - x; }));
  table.add("isnan", elementwise(is_nan));
  table.add("isinf", elementwise(is_infinite));
  table.add("isfinite", elementwise([](const Value& x) { return !(is_nan(x) || is_infinite(x)); }));
  table.add("isposinf", elementwise([](const Value& x) { return is_infinite(x) && x > 0; }));
  table.add("isneginf", elementwise([](const Value& x) { return is_infinite(x) && x < 0; }));
  table.add("isreal", elementwise([](const Value& x) { return full(x.sizes(), true, Type::Bool); }));
}

}  // namespace kiln::onnx
