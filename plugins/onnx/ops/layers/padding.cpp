#include <algorithm>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

Value emit_pad(const Value& x, const Values& amounts, const std::string& mode, const Value& fill) {
  if (std::ranges::all_of(amounts, [](const Value& amount) { return amount.is_constant(0); })) return x;
  Values pads(2 * x.rank(), 0);
  auto shape = x.shape();
  for (const auto i : counting(0, std::ssize(amounts) / 2)) {
    const auto axis = x.axis(-1 - i);
    pads[axis] = amounts[2 * i];
    pads[axis + x.rank()] = amounts[2 * i + 1];
    shape[axis] = shape_from({x.size(axis) + (pads[axis] + pads[axis + x.rank()])}).front();
  }
  return with_shape(
      emit("Pad", joined({x, vector_of(pads)}, fill.exists() ? Values{fill} : Values()), {{"mode", mode}}), shape);
}

/// Pads with the tensor's own elements. ONNX's Pad neither wraps before opset 19 nor crops as PyTorch does.
Value pad_from_itself(Value x, const Values& amounts, const std::string& mode) {
  const bool only_adds = std::ranges::all_of(amounts, [](const Value& amount) { return amount.as_int() >= 0; });
  if (only_adds && mode != "circular" && !x.numel().is_constant(0))
    return emit_pad(x, amounts, mode == "reflect" ? mode : "edge", {});
  for (const auto i : counting(0, std::ssize(amounts) / 2)) {
    const auto [before, after] = std::pair(amounts[2 * i], amounts[2 * i + 1]);
    const auto size = x.size(-1 - i);
    if (mode != "replicate") {
      const auto most = mode == "reflect" ? size - 1 : size;
      Builder::current().assume(before <= most && after <= most, "a padding is wider than its dimension");
    }
    const auto place = arange(size + before + after) - before;
    const auto cropped = maximum(-before, 0);
    const auto source = mode == "reflect"     ? size - 1 - abs(size - 1 - abs(place))
                        : mode == "replicate" ? clamp(place, 0, size - 1)
                                              : (place - cropped) % (size - cropped + minimum(after, 0)) + cropped;
    x = take(x, -1 - i, source);
  }
  return x;
}

Argument lower_pad(const Call& call) {
  const auto mode = call.constant_or<std::string>("mode", "constant");
  if (mode == "constant") return pad_with(call.tensor("self"), call.list("pad"), call.tensor_or("value", 0));
  return pad_from_itself(call.tensor("self"), call.list("pad"), mode);
}

Lowering padding_by(const char* mode) {
  return [mode](const Call& call) { return pad_from_itself(call.tensor("self"), call.list(call.name_at(1)), mode); };
}

}  // namespace

Value pad_with(const Value& x, const Values& amounts, const Value& fill) {
  return emit_pad(x, amounts, "constant", cast(fill, x.type()));
}

void add_padding(Table& table) {
  table.add("pad constant_pad_nd", lower_pad);
  table.add("reflection_pad1d reflection_pad2d reflection_pad3d", padding_by("reflect"));
  table.add("replication_pad1d replication_pad2d replication_pad3d", padding_by("replicate"));
  table.add("_pad_circular", padding_by("circular"));
}

}  // namespace kiln::onnx
