#include <cmath>
#include <numbers>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

constexpr double selu_alpha = 1.6732632423543772848170429916717;
constexpr double selu_scale = 1.0507009873554804934193349852946;

Value elu(const Value& x, double alpha, double scale, double input_scale) {
  if (input_scale == 1) return emit("Elu", {x}, {{"alpha", alpha}}) * scale;
  return where(x > 0, x, expm1(x * input_scale) * alpha) * scale;
}

Argument lower_elu(const Call& call) {
  return elu(call.tensor("self"), call.constant<double>("alpha"), call.constant<double>("scale"),
             call.constant<double>("input_scale"));
}

// Below opset 20 these are spelled as ONNX Runtime's fusions expect them.
Argument lower_gelu(const Call& call) {
  const auto x = call.tensor("self");
  const auto approximation = call.constant<std::string>("approximate");
  if (opset() >= 20) return emit("Gelu", {x}, {{"approximate", approximation}});
  if (approximation == "none") return x * (emit("Erf", {x / std::numbers::sqrt2}) + 1.0) * 0.5;
  return x * 0.5 * (emit("Tanh", {(x + pow(x, 3.0) * 0.044715) * std::sqrt(2 / std::numbers::pi)}) + 1.0);
}

// ONNX Softplus has no beta or threshold. Past the threshold, ATen returns the input unchanged.
Argument lower_softplus(const Call& call) {
  const auto x = call.tensor("self");
  const auto scaled = x * call.tensor("beta");
  return where(scaled > call.tensor("threshold"), x, emit("Softplus", {scaled}) / call.tensor("beta"));
}

Value hard_sigmoid(const Value& x) { return emit("HardSigmoid", {x}, {{"alpha", 1.0 / 6}, {"beta", 0.5}}); }

Argument lower_hardtanh(const Call& call) {
  const auto x = call.tensor("self");
  return clamp(x, cast(call.tensor("min_val"), x.type()), cast(call.tensor("max_val"), x.type()));
}

Argument lower_prelu(const Call& call) {
  const auto [x, weight] = std::pair(call.tensor("self"), call.tensor("weight"));
  return emit("PRelu", {x, x.rank() < 2 ? reshape(weight, {}) : along(flatten(weight), 0, x.rank() - 1)});
}

Argument lower_rrelu(const Call& call) {
  if (call.flag("training")) throw Unsupported("its random slopes in train mode have no ONNX form");
  return emit("LeakyRelu", {call.tensor("self")},
              {{"alpha", (call.constant<double>("lower") + call.constant<double>("upper")) / 2}});
}

Argument lower_threshold(const Call& call) {
  const auto x = call.tensor("self");
  return where(x <= cast(call.tensor("threshold"), x.type()), cast(call.tensor("value"), x.type()), x);
}

Argument lower_glu(const Call& call) {
  const auto x = call.tensor("self");
  const auto half = floor_divide(x.size(call.integer("dim")), 2);
  const auto halves = pieces(x, call.integer("dim"), {half, half});
  return halves[0] * sigmoid(halves[1]);
}

Lowering normalising(const char* name) {
  return taking_scalars([name](const Call& call) {
    const auto x = call.tensor("self");
    return softmax(name, cast(x, call.flag("half_to_float") ? Type::Float : call.dtype_or(x.type())),
                   call.integer("dim"));
  });
}

Argument lower_safe_softmax(const Call& call) {
  const auto x = cast(call.tensor("self"), call.dtype_or(call.tensor("self").type()));
  const auto axis = call.integer("dim");
  return where(any(x != lowest(x.type()), {axis}, true), softmax("Softmax", x, axis), 0);
}

template <class Function>
Lowering activation(Function function) {
  return [=](const Call& call) { return function(call.tensor("self")); };
}

}  // namespace

// ONNX Runtime's Sigmoid is exact to about 1e-7 in absolute terms, so it has no correct digit below -16.
Value sigmoid(const Value& x) {
  const auto real = floating(x);
  const auto exact = cast(1 / (1 + exp(-widened(real))), real.type());
  return Builder::current().gate(exact, emit("Sigmoid", {real}));
}

Value log_sigmoid(const Value& x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

Value softmax(const char* name, const Value& x, std::int64_t axis) {
  // Before opset 13, it normalises over all the dimensions from the axis on.
  if (opset() < 13) return transpose(emit(name, {transpose(x, axis, -1)}, {{"axis", x.rank() - 1}}), axis, -1);
  return emit(name, {x}, {{"axis", x.axis(axis)}});
}

void add_activations(Table& table) {
  table.add("relu", activation([](const Value& x) { return x.is_floating() ? emit("Relu", {x}) : maximum(x, 0); }));
  table.add("relu6", activation([](const Value& x) { return clamp(x, 0, 6); }));
  table.add("sigmoid special_expit", activation(sigmoid));
  table.add("log_sigmoid log_sigmoid_forward", activation(log_sigmoid));
  table.add("silu", activation([](const Value& x) { return x * sigmoid(x); }));
  table.add("mish", activation([](const Value& x) { return x * emit("Tanh", {emit("Softplus", {x})}); }));
  table.add("selu", activation([](const Value& x) { return elu(x, selu_alpha, selu_scale, 1); }));
  table.add("hardsigmoid", activation(hard_sigmoid));
  table.add("hardswish", activation([](const Value& x) { return x * hard_sigmoid(x); }));
  table.add("elu", lower_elu);
  table.add("celu", [](const Call& call) {
    return elu(call.tensor("self"), call.constant<double>("alpha"), 1, 1 / call.constant<double>("alpha"));
  });
  table.add("leaky_relu", [](const Call& call) {
    return emit("LeakyRelu", {call.tensor("self")}, {{"alpha", call.constant<double>("negative_slope")}});
  });
  table.add("hardshrink",
            [](const Call& call) { return where(abs(call.operand(0)) <= call.tensor("lambd"), 0, call.operand(0)); });
  table.add("softshrink", [](const Call& call) {
    return call.operand(0) - clamp(call.operand(0), -call.tensor("lambd"), call.tensor("lambd"));
  });
  table.add("gelu", lower_gelu);
  table.add("softplus", lower_softplus);
  table.add("hardtanh", lower_hardtanh);
  table.add("prelu", lower_prelu);
  table.add("rrelu rrelu_with_noise_functional", lower_rrelu);
  table.add("threshold", lower_threshold);
  table.add("glu", lower_glu);
  table.add("softmax.int _softmax special_softmax", normalising("Softmax"));
  table.add("log_softmax.int _log_softmax special_log_softmax", normalising("LogSoftmax"));
  table.add("_safe_softmax", taking_scalars(lower_safe_softmax));
}

}  // namespace kiln::onnx
