// Writing along one dimension, by an index for each element or for each slice.
#include <map>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// `how` is a reduction by any of PyTorch's names, or empty.
Value scatter_reducing(const Call& call, const Value& index, const Value& source, const std::string& how) {
  static const std::map<std::string, std::string> in_onnx{{"", ""},        {"add", "add"},      {"sum", "add"},
                                                          {"mean", "add"}, {"multiply", "mul"}, {"prod", "mul"},
                                                          {"amax", "max"}, {"amin", "min"}};
  auto x = call.tensor("self");
  if (index.numel().is_constant(0)) return x;
  const auto axis = call.integer("dim");
  const auto& reduction = in_onnx.at(how);
  const auto write = [&](const Value& into, const Value& fill, const std::string& by) {
    return scatter(into, axis, index, full(index.sizes(), fill, into.type()), by);
  };
  const bool includes_self = call.constant_or("include_self", true);
  if (!includes_self)
    x = write(x,
              reduction == "max"   ? lowest(x.type())
              : reduction == "min" ? highest(x.type())
                                   : Value(reduction == "mul"),
              "");
  const auto result = scatter(x, axis, index, source, reduction);
  if (how != "mean") return result;
  const auto counts = maximum(write(full(x.sizes(), includes_self, Type::Int64), 1, "add"), 1);
  return x.is_floating() ? result / counts : cast(floor_divide(result, counts), x.type());
}

/// An index for each element. The source may be larger than the index, or a number.
Lowering by_element(const char* reduction) {
  return taking_scalars([=](const Call& call) {
    const auto x = call.tensor("self");
    const auto index = within(with_rank(call.tensor("index"), x.rank()), x.size(call.integer("dim")));
    auto source = call.has("src") ? with_rank(call.tensor("src"), index.rank())
                                  : full(index.sizes(), call.tensor("value"), x.type());
    for (const auto axis : counting(0, index.rank())) source = narrow(source, axis, 0, index.size(axis));
    return scatter_reducing(call, index, source, call.constant_or<std::string>("reduce", reduction));
  });
}

/// An index for each slice.
Lowering by_slice(const char* reduction) {
  return taking_scalars([=](const Call& call) {
    const auto x = call.tensor("self");
    const auto axis = x.axis(call.integer("dim"));
    // Only `index_fill` counts from the end.
    const auto given_index = flatten(call.tensor("index"));
    const auto index = within(call.has("value") ? from_front(given_index, x.size(axis)) : given_index, x.size(axis));
    auto sizes = x.sizes();
    sizes[axis] = index.size(0);
    const auto given = cast(call.tensor_or("source", call.tensor_or("value")), x.type());
    const auto source = expand(as_tensor(given), sizes) * cast(call.tensor_or("alpha", 1), x.type());
    return scatter_reducing(call, expand(along(index, axis, x.rank()), sizes), source,
                            call.constant_or<std::string>("reduce", reduction));
  });
}

Argument lower_put(const Call& call) {
  const auto x = call.tensor("self");
  return reshape(scatter(flatten(x), 0, flatten(call.tensor("index")), flatten(call.tensor("source")),
                         call.flag("accumulate") ? "add" : ""),
                 x.sizes());
}

}  // namespace

void add_scatter(Table& table) {
  table.add("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two", by_element(""));
  table.add("scatter_add", by_element("add"));
  table.add("index_copy index_fill.int_Scalar index_fill.int_Tensor index_reduce", by_slice(""));
  table.add("index_add", by_slice("add"));
  table.add("put", lower_put);
}

}  // namespace kiln::onnx
