// Simulated quantization, and the exporter's own operators for int8 weights. In those, `weight` holds integers that
// stand for `(weight - zero_points) * scales`.
#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// Activations get 7 bits, as in LibTorch. DynamicQuantizeLinear gives them 8, and then sums of pairs saturate, with no
/// error, on a CPU without VNNI.
Argument lower_int8_linear(const Call& call) {
  const auto x = cast(call.tensor("input"), Type::Float);
  const auto all = counting(0, x.rank());
  const auto low = minimum(reduce("Min", x, all), 0);
  const auto range = maximum(reduce("Max", x, all), 0) - low;
  const auto step = where(range > 0, range / 127, 0.1);
  const auto zero = cast(emit("Round", {-low / step}), Type::UInt8);
  const auto sums = emit("MatMulInteger", {emit("QuantizeLinear", {x, step, zero}), call.tensor("weight"), zero});
  const auto result = cast(sums, Type::Float) * (step * flatten(call.tensor("scales")));
  return call.has("bias") ? result + cast(call.tensor("bias"), Type::Float) : result;
}

Argument lower_int8_embedding(const Call& call) {
  const auto ids = within(call.tensor("input"), call.tensor("weight").size(0));
  const auto rows = [&](const char* name) { return take(call.tensor(name), 0, ids); };
  return (cast(rows("weight"), Type::Float) - rows("zero_points")) * rows("scales");
}

Argument lower_requantize(const Call& call) {
  const auto scale = as_tensor(cast(call.tensor("scale"), Type::Float));
  const auto zero = as_tensor(cast(call.tensor("zero_point"), Type::UInt8));
  return emit("DequantizeLinear", {emit("QuantizeLinear", {call.tensor("self"), scale, zero}), scale, zero});
}

Argument lower_fake_quantize(const Call& call) {
  const auto x = call.tensor("self");
  const auto parameter = [&](const char* name) {
    const auto value = as_tensor(cast(call.tensor(name), Type::Float));
    return call.has("axis") ? along(value, x.axis(call.integer("axis")), x.rank()) : reshape(value, {});
  };
  const auto [scale, zero] = std::pair(parameter("scale"), parameter("zero_point"));
  const auto level = emit("Round", {widened(x) * (1 / scale)}) + zero;
  return cast((clamp(level, call.tensor("quant_min"), call.tensor("quant_max")) - zero) * scale, x.type());
}

}  // namespace

void add_quantized(Table& table) {
  table.add(
      "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams fake_quantize_per_channel_affine",
      lower_fake_quantize);
  table.add("kiln::requantize", lower_requantize);
  table.add("kiln::int8_linear", lower_int8_linear);
  table.add("kiln::int8_embedding", lower_int8_embedding);
}

}  // namespace kiln::onnx
