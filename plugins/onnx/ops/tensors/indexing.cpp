// Reading and writing through tensors of indices, and through masks.
#include <algorithm>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

bool is_mask(const Value& index) {
  return index.exists() && (index.type() == Type::Bool || index.type() == Type::UInt8);
}

/// One row of indices for each dimension.
Value nonzero_rows(const Value& x) {
  if (x.rank() == 0) return full({0, as_number(cast(x != 0, Type::Int64))}, 0, Type::Int64);
  return with_shape(emit("NonZero", {cast(x, Type::Bool)}), {{x.rank()}, {}});
}

/// A mask must have the sizes of the dimensions that it stands for, from `axis` on.
void assume_fit(const Value& mask, const Value& x, std::int64_t axis) {
  for (const auto each : counting(0, mask.rank()))
    Builder::current().assume(mask.size(each) == x.size(axis + each), "a mask does not have the shape of its tensor");
}

/// `x[indices]` as a choice of rows: the indexed dimensions are moved to the front, and made one.
struct Selection {
  Selection(const Value& tensor, const Values& given) : x(tensor) {
    Values indices;
    for (std::int64_t axis = 0; const auto& index : given) {
      if (is_mask(index) && index.rank() == 0) x = unsqueeze(x, {axis});
      if (is_mask(index)) assume_fit(index, x, axis);
      for (const auto& each : is_mask(index)
                                  ? unbind(nonzero_rows(index.rank() == 0 ? unsqueeze(index, {0}) : index), 0)
                                  : Values{index}) {
        if (each.exists()) {
          axes.push_back(axis);
          indices.push_back(each);
        }
        ++axis;
      }
    }
    rows = indices.at(0);
    if (axes.size() > 1) {
      rows = 0;
      for (std::size_t i = 0; i < axes.size(); ++i)
        rows = rows * x.size(axes[i]) + within(from_front(indices[i], x.size(axes[i])), x.size(axes[i]));
    }
    // As in NumPy, the new dimensions replace the indexed ones where those are adjacent, and otherwise come first.
    place = axes.back() - axes.front() + 1 == std::ssize(axes) ? axes.front() : 0;
  }

  Value gathered() const { return move_axes(x, axes, counting(place, place + std::ssize(axes))); }
  Value merged() const { return flatten(gathered(), place, place + std::ssize(axes) - 1); }
  Value read() const { return take(merged(), place, rows); }

  Value write(const Value& values, const std::string& reduction) const {
    const auto sizes = read().sizes();
    const auto after = joined(joined(merged().sizes(0, place), {rows.numel()}), merged().sizes(place + 1));
    const auto source = reshape(expand(with_rank(values, std::ssize(sizes)), sizes), after);
    const auto written =
        scatter(merged(), place, expand(along(flatten(rows), place, source.rank()), after), source, reduction);
    return move_axes(reshape(written, gathered().sizes()), counting(place, place + std::ssize(axes)), axes);
  }

  Value x;
  Ints axes;
  Value rows;
  std::int64_t place = 0;
};

Argument lower_index_put(const Call& call) {
  const auto x = call.tensor("self");
  const auto indices = call.list("indices");
  const auto values = as_tensor(cast(call.tensor("values"), x.type()));
  const bool accumulates = call.flag("accumulate");
  if (indices.size() == 1 && is_mask(indices.front()) && values.numel().is_constant(1)) {
    assume_fit(indices.front(), x, 0);
    const auto value = reshape(values, {});
    return where(unsqueeze(indices.front(), counting(indices.front().rank(), x.rank())),
                 accumulates ? x + value : value, x);
  }
  return reshape(Selection(x, indices).write(values, accumulates ? "add" : ""), x.sizes());
}

Argument lower_gather(const Call& call) {
  const auto index = call.tensor("index");
  if (index.numel().is_constant(0)) return cast(index, call.tensor("self").type());
  const auto x = with_rank(call.tensor("self"), std::max<std::int64_t>(call.tensor("self").rank(), 1));
  const auto axis = call.integer("dim");
  return reshape(gather(x, axis, within(with_rank(index, x.rank()), x.size(axis))), index.sizes());
}

Argument lower_take_along_dim(const Call& call) {
  const auto [x, index] = std::pair(call.tensor("self"), call.tensor("indices"));
  if (!call.has("dim")) return take(flatten(x), 0, within(flatten(index), x.numel()));
  const auto axis = x.axis(call.integer("dim"));
  const auto across = [&](const Value& tensor) {
    auto sizes = tensor.sizes();
    for (const auto other : counting(0, x.rank()))
      sizes[other] = other == axis ? sizes[other] : broadcast_size(x.size(other), index.size(other));
    return expand(tensor, sizes);
  };
  // Along one dimension, PyTorch wraps any index around.
  return gather(across(x), axis, across(index % maximum(x.size(axis), 1)));
}

Argument lower_masked_select(const Call& call) {
  const auto sizes = broadcast_sizes({call.tensor("self"), call.tensor("mask")});
  return take(flatten(expand(call.tensor("self"), sizes)), 0,
              true_positions(flatten(expand(call.tensor("mask"), sizes))));
}

Argument lower_masked_scatter(const Call& call) {
  const auto sizes = broadcast_sizes({call.tensor("self"), call.tensor("mask")});
  const auto places = true_positions(flatten(expand(call.tensor("mask"), sizes)));
  return reshape(scatter(flatten(expand(call.tensor("self"), sizes)), 0, places,
                         narrow(flatten(call.tensor("source")), 0, 0, places.size(0))),
                 sizes);
}

Lowering triangle(bool is_lower) {
  return [=](const Call& call) {
    const auto x = call.tensor("self");
    const auto above = arange(x.size(-1)) - unsqueeze(arange(x.size(-2)), {1});
    return where(is_lower ? above <= call.tensor("diagonal") : above >= call.tensor("diagonal"), x,
                 scalar(x.type(), 0.0));
  };
}

Argument lower_repeat_interleave(const Call& call) {
  const auto repeats = call.tensor("repeats");
  const auto input =
      call.tensor_or("self", repeats.rank() == 1 ? cast(arange(repeats.size(0)), repeats.type()) : Value());
  const auto x = call.has("dim") && input.rank() > 0 ? input : flatten(input);
  Builder::current().assume(all_of(repeats >= 0), "a number of repeats is negative");
  const auto axis = x.axis(call.constant_or<std::int64_t>("dim", 0));
  if (repeats.numel().is_constant(1)) {
    auto sizes = unsqueeze(x, {axis + 1}).sizes();
    sizes[axis + 1] = as_number(reshape(repeats, {}));
    return flatten(expand(unsqueeze(x, {axis + 1}), sizes), axis, axis + 1);
  }
  const auto counts = expand(cast(repeats, Type::Int64), {x.size(axis)});
  if (call.has("output_size"))
    Builder::current().assume(reduce("Sum", counts, {0}) == call.tensor("output_size"),
                              "`output_size` is not the sum of the repeats");
  const auto has_ended = cumsum(counts, 0) <= unsqueeze(arange(reduce("Sum", counts, {0})), {1});
  return take(x, axis, reduce("Sum", cast(has_ended, Type::Int64), {1}));
}

}  // namespace

Value true_positions(const Value& mask) { return squeeze(nonzero_rows(mask), {0}); }

void add_indexing(Table& table) {
  table.add("index.Tensor index.Tensor_hacked_twin _unsafe_index.Tensor",
            [](const Call& call) { return Selection(call.tensor("self"), call.list("indices")).read(); });
  table.add("index_put index_put.hacked_twin _index_put_impl _unsafe_index_put", lower_index_put);
  table.add("index_select", taking_scalars([](const Call& call) {
              const auto [x, axis] = std::pair(call.tensor("self"), call.integer("dim"));
              return take(x, axis, within(flatten(call.tensor("index")), x.size(axis)));
            }));
  table.add("gather", lower_gather);
  table.add("take", [](const Call& call) { return take(flatten(call.tensor("self")), 0, call.tensor("index")); });
  table.add("take_along_dim", lower_take_along_dim);
  table.add("masked_select", lower_masked_select);
  table.add("masked_scatter", lower_masked_scatter);
  table.add("nonzero argwhere", [](const Call& call) { return transpose(nonzero_rows(call.tensor("self"))); });
  table.add("where nonzero_numpy", [](const Call& call) {
    const auto x = call.operand(0);
    return unbind(nonzero_rows(x.rank() == 0 ? flatten(x) : x), 0);
  });
  table.add("tril", triangle(true));
  table.add("triu", triangle(false));
  table.add("repeat_interleave.Tensor repeat_interleave.self_Tensor repeat_interleave.self_int",
            lower_repeat_interleave);
}

}  // namespace kiln::onnx
