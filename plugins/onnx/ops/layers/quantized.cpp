// Simulated quantization, as in a model that was trained with it.
#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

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
}

}  // namespace kiln::onnx
