// The grouped products of a mixture of experts.
#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// Cuts an axis at the offsets. The last part is what lies past them, and belongs to no group.
Values groups_of(const Value& x, std::int64_t axis, const Value& offsets) {
  const auto ends = cast(offsets, Type::Int64);
  const auto lengths = concat({ends, vector_of({x.size(axis)})}, 0) - concat({ints({0}), ends}, 0);
  auto parts = emit_several(offsets.fixed_extent(0) + 1, "Split", {x, lengths}, {{"axis", axis}});
  auto shape = x.shape();
  shape[axis] = {};
  for (auto& part : parts) part = with_shape(part, shape);
  return parts;
}

/// One product for each group, so that a token meets only its own expert. A loop would copy the weights on each run.
Argument lower_grouped_mm(const Call& call) {
  const auto a = call.tensor("self");
  const auto b = call.tensor("mat2");
  if (!call.has("offs")) return matmul(a, b);
  const auto offsets = call.tensor("offs");
  const auto count = offsets.fixed_extent(0);
  const auto left = a.rank() == 3 ? unbind(a, 0) : groups_of(a, b.rank() == 3 ? 0 : 1, offsets);
  const auto right = b.rank() == 3 ? unbind(b, 0) : groups_of(b, a.rank() == 3 ? 1 : 0, offsets);
  Values products;
  for (const auto group : counting(0, count)) products.push_back(matmul(left.at(group), right.at(group)));
  if (a.rank() == b.rank()) return stack(products, 0);

  // PyTorch leaves what is past the last offset unset.
  const Values rest = a.rank() == 2 ? Values{left.back().size(0), b.size(2)} : Values{a.size(1), right.back().size(1)};
  products.push_back(full(rest, 0, a.type()));
  return with_shape(concat(products, a.rank() == 2 ? 0 : 1), shape_from({a.size(-2), b.size(-1)}));
}

}  // namespace

void add_experts(Table& table) { table.add("_grouped_mm", lower_grouped_mm); }

}  // namespace kiln::onnx
