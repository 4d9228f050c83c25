// Views, their copying forms, and the operators that write into one.
#include <algorithm>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// A size that the model computes, and that is 1 in the example, is mostly 1 in every run, as after a pooling. Taking
/// it to be so spares a branch. If only some such sizes are 1, the last are taken to be.
void assume_ones_of_example(const Call& call, const Value& x, const Ints& axes) {
  Ints computed;
  std::int64_t kept = x.rank();
  for (const auto axis : axes) {
    if (x.extent(axis) == 1) --kept;
    if (!x.extent(axis) && x.shape()[x.axis(axis)].is_computed()) computed.push_back(x.axis(axis));
  }
  const auto example = computed.empty() ? std::nullopt : call.observed();
  if (!example) return;
  for (; !computed.empty() && kept > std::ssize(example->shape.value()); --kept) {
    const auto is_one = x.size(computed.back()) == 1;
    if (!Builder::current().known(is_one))
      Builder::current().assume(is_one, "`squeeze` drops a dimension in the example, which here does not have size 1");
    computed.pop_back();
  }
}

Argument lower_squeeze(const Call& call) {
  const auto x = call.tensor("self");
  if (x.rank() == 0) return x;
  auto axes = call.has("dim") ? call.constant<Ints>("dim") : counting(0, x.rank());
  assume_ones_of_example(call, x, axes);
  std::erase_if(axes, [&](std::int64_t axis) { return !decide(x.size(axis) == 1); });
  return squeeze(x, axes);
}

Argument lower_expand(const Call& call) {
  const auto x = call.tensor("self");
  auto sizes = call.has("other") ? call.tensor("other").sizes() : call.list("size");
  for (const auto axis : counting(-x.rank(), 0)) {
    auto& size = sizes[sizes.size() + axis];
    if (size.is_constant(-1)) size = x.size(axis);
    // ONNX would broadcast the other way too.
    if (x.extent(axis) != 1 && !size.is(x.size(axis)))
      Builder::current().assume(size != 1 || x.size(axis) == 1, "only a dimension of size 1 can be expanded");
  }
  return expand(x, sizes);
}

Argument lower_transpose(const Call& call) {
  const auto x = call.operand(0);
  return x.rank() == 0 ? x : transpose(x, call.integer(call.name_at(1)), call.integer(call.name_at(2)));
}

Argument lower_reverse_axes(const Call& call) {
  auto order = counting(0, call.operand(0).rank());
  std::ranges::reverse(order);
  return permute(call.operand(0), order);
}

Value sliced(const Call& call, const Value& x) {
  return slice(x, call.integer("dim"), call.tensor_or("start"), call.tensor_or("end"), call.tensor("step"));
}

Value selected(const Call& call, const Value& x) { return take(x, call.integer("dim"), call.tensor("index")); }

Value diagonal_of(const Value& x, std::int64_t first, std::int64_t second, const Value& offset) {
  const auto matrices = move_axes(x, {first, second}, {-2, -1});
  const auto [row, column] = std::pair(maximum(-offset, 0), maximum(offset, 0));
  const auto length = maximum(minimum(matrices.size(-2) - row, matrices.size(-1) - column), 0);
  return take(flatten(matrices, -2), -1, (arange(length) + row) * matrices.size(-1) + (arange(length) + column));
}

Value diagonal(const Call& call, const Value& x) {
  return diagonal_of(x, call.integer("dim1"), call.integer("dim2"), call.tensor("offset"));
}

/// The tensor is taken to be contiguous, and to start its storage.
Value strided(const Call& call, const Value& x) {
  const auto [sizes, strides] = std::pair(call.list("size"), call.list("stride"));
  auto places = as_tensor(call.tensor_or("storage_offset", 0));
  for (const auto axis : counting(0, std::ssize(sizes)))
    places = places + along(arange(sizes[axis]), axis, std::ssize(sizes)) * strides[axis];
  return take(flatten(x), 0, places);
}

Argument lower_unfold(const Call& call) {
  const auto x = call.tensor("self");
  const auto size = call.tensor("size");
  if (x.rank() == 0) return narrow(flatten(x), 0, 0, size);
  const auto axis = x.axis(call.integer("dimension"));
  Builder::current().assume(size <= x.size(axis), "the window of `unfold` is longer than its dimension");
  const auto starts = arange(floor_divide(x.size(axis) - size, call.tensor("step")) + 1) * call.tensor("step");
  return move_axes(take(x, axis, unsqueeze(starts, {1}) + arange(size)), {axis + 1}, {-1});
}

Argument lower_narrow(const Call& call) {
  const auto x = call.tensor("self");
  const auto axis = call.integer("dim");
  const auto [start, length] = std::pair(from_front(call.tensor("start"), x.size(axis)), call.tensor("length"));
  Builder::current().assume(all_of(start >= 0 && length >= 0 && start + length <= x.size(axis)),
                            "the range of `narrow` is beyond its dimension");
  return narrow(x, axis, start, length);
}

Value diagonal_matrices(const Value& x, const Value& offset, std::int64_t first, std::int64_t second) {
  const auto size = x.size(-1) + abs(offset);
  const auto blank = full(joined(x.sizes(0, -1), {size, size}), 0, x.type());
  const auto view = [&](const Value& whole) { return diagonal_of(whole, -2, -1, offset); };
  return move_axes(write_through(blank, view, x), {-2, -1}, {first, second});
}

Argument lower_diag(const Call& call) {
  const auto x = call.tensor("self");
  return x.rank() == 1 ? diagonal_matrices(x, call.operand(1), 0, 1) : diagonal_of(x, 0, 1, call.operand(1));
}

Argument lower_fill_diagonal(const Call& call) {
  const auto x = call.tensor("self");
  if (call.flag("wrap")) throw Unsupported("`wrap` has no lowering");
  Value is_diagonal = true;
  for (const auto axis : counting(1, x.rank())) is_diagonal = is_diagonal && positions(x, 0) == positions(x, axis);
  return where(is_diagonal, cast(call.tensor("fill_value"), x.type()), x);
}

/// Memory that `resize_` adds is undefined, and here zero.
Argument lower_resize_storage(const Call& call) {
  const auto x = flatten(call.tensor("self"));
  return reshape(pad_with(x, {0, product(call.list("size")) - x.size(0)}, 0), call.list("size"));
}

/// Adds a view, and the operator that writes `src` into it.
void add_with_scatter(Table& table, const char* views, const char* scatters, Value (*view)(const Call&, const Value&)) {
  table.add(views, [=](const Call& call) { return view(call, call.operand(0)); });
  table.add(scatters, [=](const Call& call) {
    const auto x = call.tensor("self");
    return write_through(x, std::bind_front(view, call), cast(call.tensor("src"), x.type()));
  });
}

}  // namespace

void add_views(Table& table) {
  table.add("view view_copy reshape _unsafe_view _reshape_alias",
            [](const Call& call) { return reshape(call.tensor("self"), call.list(call.name_at(1))); });
  table.add("view_as reshape_as",
            [](const Call& call) { return reshape(call.tensor("self"), call.tensor("other").sizes()); });
  table.add("flatten.using_ints", [](const Call& call) {
    return flatten(call.tensor("self"), call.integer("start_dim"), call.integer("end_dim"));
  });
  table.add("ravel", [](const Call& call) { return flatten(call.tensor("self")); });
  table.add("unflatten.int",
            [](const Call& call) { return unflatten(call.tensor("self"), call.integer("dim"), call.list("sizes")); });
  table.add("unsqueeze unsqueeze_copy",
            [](const Call& call) { return unsqueeze(call.tensor("self"), {call.integer("dim")}); });
  table.add("squeeze squeeze.dim squeeze.dims squeeze_copy squeeze_copy.dim squeeze_copy.dims", lower_squeeze);
  table.add("expand expand_copy expand_as broadcast_to", lower_expand);
  table.add("resize", lower_resize_storage);

  table.add("permute permute_copy",
            [](const Call& call) { return permute(call.tensor("self"), call.constant<Ints>("dims")); });
  table.add("transpose.int transpose_copy.int swapaxes swapdims", lower_transpose);
  table.add("t t_copy numpy_T numpy_T.a matrix_H matrix_H.a", lower_reverse_axes);
  table.add("mT mT.a mH mH.a adjoint", [](const Call& call) {
    return call.operand(0).rank() == 0 ? call.operand(0) : transpose(call.operand(0));
  });
  table.add("movedim.int movedim.intlist moveaxis.int moveaxis.intlist", [](const Call& call) {
    const auto x = call.tensor("self");
    return x.rank() == 0 ? x : move_axes(x, call.constant<Ints>("source"), call.constant<Ints>("destination"));
  });

  add_with_scatter(table, "slice.Tensor slice_copy.Tensor", "slice_scatter", sliced);
  add_with_scatter(table, "select.int select_copy.int", "select_scatter", selected);
  add_with_scatter(table, "diagonal diagonal_copy linalg_diagonal", "diagonal_scatter", diagonal);
  add_with_scatter(table, "as_strided as_strided_copy", "as_strided_scatter", strided);
  table.add("narrow narrow.Tensor narrow_copy", lower_narrow);
  table.add("unfold unfold_copy", lower_unfold);

  table.add("diag", lower_diag);
  table.add("diagflat", [](const Call& call) {
    return diagonal_matrices(flatten(call.tensor("self")), call.tensor("offset"), 0, 1);
  });
  table.add("diag_embed", [](const Call& call) {
    return diagonal_matrices(call.tensor("self"), call.tensor("offset"), call.integer("dim1"), call.integer("dim2"));
  });
  table.add("fill_diagonal", lower_fill_diagonal);
  table.add("trace", [](const Call& call) {
    const auto x = diagonal_of(call.tensor("self"), 0, 1, 0);
    return reduce("Sum", x.is_floating() ? x : cast(x, Type::Int64), {0});
  });
}

}  // namespace kiln::onnx
