#include <limits>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

struct Standardised {
  Value x;
  Value mean;
  Value inverse_deviation;
};

/// In float32 at least, as PyTorch computes it.
Standardised standardise(const Value& input, const Ints& axes, const Value& epsilon) {
  const auto x = widened(input);
  const auto mean = reduce("Mean", x, axes, true);
  const auto deviation = sqrt(reduce("Mean", pow(x - mean, 2.0), axes, true) + epsilon);
  return {(x - mean) / deviation, mean, 1 / deviation};
}

Value per_channel(const Call& call, const char* name, const Value& x, const Value& otherwise) {
  return call.has(name) ? along(cast(call.tensor(name), x.type()), 0, x.rank() - 1) : otherwise;
}

Value scaled_per_channel(const Call& call, const Value& x) {
  return cast(x * per_channel(call, "weight", x, 1) + per_channel(call, "bias", x, 0), call.operand(0).type());
}

Value with_running_statistics(const Call& call) {
  const auto input = call.operand(0);
  const auto x = cast(input, common_type({input, call.tensor("running_var")}));
  const auto statistic = [&](const char* name, int otherwise) {
    return cast(call.tensor_or(name, full({x.size(1)}, otherwise, x.type())), x.type());
  };
  const auto result =
      emit("BatchNormalization",
           {x, statistic("weight", 1), statistic("bias", 0), statistic("running_mean", 0), statistic("running_var", 1)},
           {{"epsilon", call.constant<double>("eps")}});
  return cast(result, input.type());
}

Argument lower_batch_norm(const Call& call) {
  const auto x = call.operand(0);
  if (!call.flag("training") && call.has("running_mean")) {
    const auto nothing = full({0}, 0, x.type());
    return call.result_count() == 1 ? Argument(with_running_statistics(call))
                                    : Values{with_running_statistics(call), nothing, nothing};
  }
  auto axes = counting(0, x.rank());
  std::erase(axes, 1);
  const auto batch = standardise(x, axes, call.tensor("eps"));
  if (call.result_count() == 1) return scaled_per_channel(call, batch.x);
  return Values{scaled_per_channel(call, batch.x), flatten(batch.mean), flatten(batch.inverse_deviation)};
}

/// Standardises each row of each channel, with one operator where ONNX Runtime has a kernel for it.
Value standardise_rows(const Value& rows, const Call& call) {
  if (rows.type() == Type::Double || rows.extent(-1) == 1 || rows.extent(0) == 0)
    return standardise(rows, counting(2, rows.rank()), call.tensor("eps")).x;
  const auto x = widened(rows);
  return emit("InstanceNormalization", {x, full({x.size(1)}, 1, x.type()), full({x.size(1)}, 0, x.type())},
              {{"epsilon", call.constant<double>("eps")}});
}

Argument lower_instance_norm(const Call& call) {
  return call.flag("use_input_stats") ? scaled_per_channel(call, standardise_rows(call.operand(0), call))
                                      : with_running_statistics(call);
}

Argument lower_group_norm(const Call& call) {
  const auto x = call.operand(0);
  const auto groups = call.tensor_or("num_groups", call.tensor_or("group"));
  const auto rows = reshape(x, {x.size(0), groups, x.extent(0) == 0 ? floor_divide(product(x.sizes(1)), groups) : -1});
  const auto result = scaled_per_channel(call, reshape(standardise_rows(rows, call), x.sizes()));
  if (call.result_count() == 1) return result;
  const auto statistics = standardise(rows, {2}, call.tensor("eps"));
  return Values{result, cast(squeeze(statistics.mean, {2}), x.type()),
                cast(squeeze(statistics.inverse_deviation, {2}), x.type())};
}

Argument lower_layer_norm(const Call& call) {
  const auto x = call.operand(0);
  const auto first = x.rank() - std::ssize(call.list("normalized_shape"));
  const auto parts = standardise(x, counting(first, x.rank()), call.tensor("eps"));
  const auto weight = cast(call.tensor_or("weight", full(x.sizes(first), 1, x.type())), parts.x.type());
  const auto bias = call.has("bias") ? cast(call.tensor("bias"), parts.x.type()) : Value();
  const bool is_fused = opset() >= 17 && !x.numel().is_constant(0) && x.type() != Type::Double;
  const auto result =
      is_fused ? emit("LayerNormalization", joined({widened(x), weight}, bias.exists() ? Values{bias} : Values()),
                      {{"axis", first - x.rank()}, {"epsilon", call.constant<double>("eps")}})
               : parts.x * weight + (bias.exists() ? bias : 0);
  if (call.result_count() == 1) return cast(result, x.type());
  return Values{cast(result, x.type()), cast(parts.mean, x.type()), cast(parts.inverse_deviation, x.type())};
}

Argument lower_rms_norm(const Call& call) {
  const auto x = widened(call.operand(0));
  const double smallest =
      x.type() == Type::Double ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const auto axes = counting(x.rank() - std::ssize(call.list("normalized_shape")), x.rank());
  const auto root = sqrt(reduce("Mean", pow(x, 2.0), axes, true) + call.tensor_or("eps", smallest));
  return cast(x / root * call.tensor_or("weight", 1), call.operand(0).type());
}

/// The norm of each slice along an axis, or of the whole for -1.
Value norms_along(const Value& x, std::int64_t axis, double order) {
  auto others = counting(0, x.rank());
  std::erase(others, axis);
  return vector_norm(x, order, others, true);
}

Argument lower_weight_norm(const Call& call) {
  const auto v = call.tensor("v");
  const auto axis = call.integer("dim");
  return v * (call.tensor("g") / norms_along(v, axis == -1 ? axis : v.axis(axis), 2));
}

Argument lower_renorm(const Call& call) {
  const auto x = call.tensor("self");
  const auto norms = norms_along(x, x.axis(call.integer("dim")), call.constant<double>("p"));
  return x * where(norms > call.tensor("maxnorm"), call.tensor("maxnorm") / (norms + 1e-7), 1);
}

}  // namespace

void add_normalisation(Table& table) {
  table.add(
      "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats "
      "_native_batch_norm_legit_no_training _batch_norm_no_update",
      lower_batch_norm);
  table.add("instance_norm", lower_instance_norm);
  table.add("group_norm native_group_norm", lower_group_norm);
  table.add("layer_norm native_layer_norm", lower_layer_norm);
  table.add("rms_norm", lower_rms_norm);
  table.add("_weight_norm _weight_norm_interface", lower_weight_norm);
  table.add("renorm", lower_renorm);
}

}  // namespace kiln::onnx
