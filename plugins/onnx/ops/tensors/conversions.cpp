// Changes of type and device, copies, and what a graph asks about a tensor.
#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

Argument lower_to(const Call& call) {
  const auto x = call.operand(0);
  if (call.tensor_or("dtype").is_constant(complex64)) return to_complex64(x);
  return cast(x, call.has("other") ? call.tensor("other").type() : call.dtype_or(x.type()));
}

Argument lower_to_reduced_precision(const Call& call) {
  const auto x = call.tensor("self");
  return x.type() == Type::Float && call.flag("cpu_enabled") ? cast(x, from_dtype(call.integer("cpu_dtype"))) : x;
}

Argument lower_to_full_precision(const Call& call) {
  const auto x = call.tensor("self");
  return x.is_floating() && call.flag("cpu_enabled") ? widened(x) : x;
}

Argument lower_size(const Call& call) {
  const auto x = call.tensor("self");
  return call.has("dim") ? Argument(x.size(call.integer("dim"))) : x.sizes();
}

/// Every tensor of an ONNX graph is contiguous.
Argument lower_stride(const Call& call) {
  const auto x = call.tensor("self");
  Values strides;
  for (const auto axis : counting(0, x.rank())) strides.push_back(product(x.sizes(axis + 1)));
  return call.has("dim") ? Argument(strides[x.axis(call.integer("dim"))]) : strides;
}

template <class Function>
Lowering asking(Function function) {
  return [=](const Call& call) { return Value(function(call.operand(0))); };
}

Lowering answering(const Value& answer) {
  return [=](const Call&) { return answer; };
}

}  // namespace

void add_conversions(Table& table) {
  table.add("to.dtype to.device to.other to.dtype_layout to.prim_Device to.prim_dtype to.prim_other _to_copy type_as",
            lower_to);
  table.add("_autocast_to_reduced_precision", lower_to_reduced_precision);
  table.add("_autocast_to_full_precision", lower_to_full_precision);
  table.add(
      "alias alias_copy clone contiguous cpu cuda detach detach_copy lift_fresh lift_fresh_copy positive real conj "
      "_conj conj_physical resolve_conj resolve_neg requires_grad prim::data",
      asking(std::identity()));
  table.add("copy copy.Tensor copy.int copy.float", [](const Call& call) {
    const auto x = call.tensor("self");
    const auto source = cast(call.operand(1), x.type());
    return expand(with_rank(source, x.rank()), x.sizes());
  });

  table.add("size size.int sym_size sym_size.int",
            [](const Call& call) { return lower_size(call.with("self", call.operand(0))); });
  table.add("stride stride.int sym_stride sym_stride.int", lower_stride);
  table.add("_shape_as_tensor", asking([](const Value& x) { return vector_of(x.sizes()); }));
  table.add("dim", asking([](const Value& x) { return x.rank(); }));
  table.add("numel sym_numel", asking([](const Value& x) { return x.numel(); }));
  table.add("len.Tensor", asking([](const Value& x) { return x.size(0); }));
  table.add("prim::dtype", asking([](const Value& x) { return to_dtype(x.type()); }));
  table.add("is_floating_point", asking([](const Value& x) { return x.is_floating(); }));
  table.add("is_contiguous is_contiguous.memory_format sym_is_contiguous prim::is_cpu", answering(true));
  table.add(
      "is_complex prim::is_cuda prim::is_meta prim::is_mkldnn prim::is_mps prim::is_nested prim::is_quantized "
      "prim::is_sparse prim::is_xpu prim::requires_grad is_grad_enabled",
      answering(false));
  table.add("storage_offset sym_storage_offset prim::layout", answering(0));
}

}  // namespace kiln::onnx
