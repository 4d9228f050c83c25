// Joining, splitting and repeating tensors, and lists whose length only the run knows.
#include <algorithm>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// `cat` skips an empty vector, whatever the rank of the others, but for its type.
Value concatenated(const Values& tensors, std::int64_t axis) {
  auto parts = promoted(tensors);
  const auto some = parts.front();
  std::erase_if(parts, [](const Value& part) { return part.shape() == Shape{{0}}; });
  return parts.empty() ? some : concat(parts, axis);
}

/// As `torch.atleast_1d` and its kin.
Value at_least(std::int64_t rank, const Value& x) {
  if (x.rank() >= rank) return x;
  return rank == 3 ? unsqueeze(with_rank(x, 2), {2}) : with_rank(x, rank);
}

Lowering stacking(std::int64_t rank, std::int64_t axis) {
  return [=](const Call& call) {
    auto parts = call.list("tensors");
    for (auto& part : parts) part = at_least(rank, part);
    return concatenated(parts, std::min(axis, parts.front().rank() - 1));
  };
}

Value split_to_sequence(const Value& x, std::int64_t axis, const Value& length) {
  auto shape = x.shape();
  shape[axis] = {};
  if (!length.exists()) shape.erase(shape.begin() + axis);
  const Operation operation{"SplitToSequence",
                            joined({x}, length.exists() ? Values{length} : Values()),
                            {{"axis", axis}, {"keepdims", length.exists()}},
                            1,
                            "",
                            {{.type = x.type(), .shape = shape, .is_sequence = true}}};
  return Builder::current().add(operation).front();
}

Argument in_lengths_of(const Value& x, std::int64_t axis, const Value& length) {
  const auto [size, step] = std::pair(x.extent(axis), length.as_int());
  if (!size || !step) return split_to_sequence(x, x.axis(axis), length);
  Values lengths;
  for (std::int64_t start = 0; start < *size; start += *step) lengths.emplace_back(std::min(*step, *size - start));
  return lengths.empty() ? Values{x} : pieces(x, axis, lengths);
}

Argument lower_split(const Call& call) {
  const auto& name = call.name_at(1);
  if (call.has_list(name)) return pieces(call.tensor("self"), call.integer("dim"), call.list(name));
  return in_lengths_of(call.tensor("self"), call.integer("dim"), call.tensor(name));
}

Argument lower_chunk(const Call& call) {
  const auto x = call.tensor("self");
  const auto [axis, count] = std::pair(call.integer("dim"), call.tensor("chunks"));
  if (x.extent(axis) == 0) return Values(call.integer("chunks"), x);
  return in_lengths_of(x, axis, ceil_divide(x.size(axis), count));
}

Values split_at(const Call& call, std::int64_t axis) {
  const auto x = call.tensor("self");
  const auto& name = call.name_at(1);
  auto cuts = call.list(name);
  if (!call.has_list(name) && cuts.front().rank() == 1) {
    cuts = unbind(cuts.front(), 0);
  } else if (!call.has_list(name)) {
    const auto count = call.integer(name);
    cuts.clear();
    for (const auto i : counting(1, count))
      cuts.push_back(floor_divide(x.size(axis), count) * i + minimum(x.size(axis) % count, i));
  }
  Values parts;
  for (std::size_t i = 0; i <= cuts.size(); ++i)
    parts.push_back(slice(x, axis, i == 0 ? Value() : cuts[i - 1], i == cuts.size() ? Value() : cuts[i]));
  return parts;
}

Argument lower_unbind(const Call& call) {
  const auto x = call.tensor("self");
  const auto axis = x.axis(call.constant_or<std::int64_t>("dim", 0));
  return x.extent(axis) ? Argument(unbind(x, axis)) : split_to_sequence(x, axis, {});
}

Argument lower_repeat(const Call& call) {
  auto repeats = call.list(call.name_at(1));
  const auto x = with_rank(call.tensor("self"), std::max(call.tensor("self").rank(), std::ssize(repeats)));
  repeats.insert(repeats.begin(), x.rank() - repeats.size(), 1);
  if (product(repeats).is_constant(1)) return x;
  Values sizes;
  for (const auto axis : counting(0, x.rank())) sizes.push_back(x.size(axis) * repeats[axis]);
  return with_shape(emit("Tile", {x, vector_of(repeats)}), shape_from(sizes));
}

Argument lower_roll(const Call& call) {
  const auto input = call.tensor("self");
  auto axes = call.constant<Ints>("dims");
  auto x = axes.empty() ? flatten(input) : input;
  const auto shifts = call.list("shifts");
  axes.resize(shifts.size(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto cut = -shifts[i] % maximum(x.size(axes[i]), 1);
    if (!cut.is_constant(0))
      x = with_shape(concat({slice(x, axes[i], cut, {}), slice(x, axes[i], 0, cut)}, axes[i]), x.shape());
  }
  return reshape(x, input.sizes());
}

Value flipped(Value x, const Ints& axes) {
  if (x.rank() == 0) return x;
  for (const auto axis : axes) x = flip(x, axis);
  return x;
}

Argument lower_rot90(const Call& call) {
  const auto x = call.tensor("self");
  const auto axes = call.constant<Ints>("dims");
  const auto turns = (call.integer("k") % 4 + 4) % 4;
  if (turns % 2 == 0) return flipped(x, turns == 0 ? Ints() : axes);
  return transpose(flip(x, axes.at(turns == 1 ? 1 : 0)), axes[0], axes[1]);
}

Values grids_of(Values vectors, bool swaps_first_two) {
  swaps_first_two = swaps_first_two && vectors.size() > 1;
  if (swaps_first_two) std::swap(vectors[0], vectors[1]);
  Values sizes;
  for (const auto& vector : vectors) sizes.push_back(vector.numel());
  for (std::int64_t axis = 0; auto& vector : vectors)
    vector = expand(along(flatten(vector), axis++, std::ssize(sizes)), sizes);
  if (swaps_first_two) std::swap(vectors[0], vectors[1]);
  return vectors;
}

Argument lower_block_diag(const Call& call) {
  auto blocks = promoted(call.list("tensors"));
  Value width = 0;
  for (auto& block : blocks) width = width + (block = with_rank(block, 2)).size(1);
  for (Value left = 0; auto& block : blocks) {
    const auto right = left + block.size(1);
    block = pad_with(block, {std::exchange(left, right), width - right}, 0);
  }
  return concat(blocks, 0);
}

Argument lower_pad_sequence(const Call& call) {
  auto rows = call.list("sequences");
  Value longest = 0;
  for (const auto& row : rows) longest = maximum(longest, row.size(0));
  for (auto& row : rows) {
    Values amounts(2 * row.rank(), 0);
    amounts[amounts.size() - (call.constant<std::string>("padding_side") == "left" ? 2 : 1)] = longest - row.size(0);
    row = pad_with(row, amounts, call.tensor("padding_value"));
  }
  return stack(rows, call.flag("batch_first") ? 0 : 1);
}

Argument lower_extend(const Call& call) {
  if (!call.has_list(call.name_at(1)) && call.operand(1).facts().is_sequence)
    throw Unsupported("it joins two lists of dynamic length");
  auto sequence = call.operand(0);
  for (const auto& item : call.list(call.name_at(1))) {
    const Operation operation{
        "SequenceInsert",
        {sequence, item},
        {},
        1,
        "",
        {{.type = item.type(), .shape = common_shape(sequence.shape(), item.shape()), .is_sequence = true}}};
    sequence = Builder::current().add(operation).front();
  }
  return sequence;
}

Argument lower_getitem(const Call& call) {
  const auto items = call.list(call.name_at(0));
  if (!items.empty() && items.front().facts().is_number) return take(stack(items, 0), 0, call.operand(1));
  return emit("SequenceAt", {sequence_of(items), call.operand(1)});
}

Lowering joining_sequence(bool adds_axis) {
  return [=](const Call& call) {
    return emit("ConcatFromSequence", {call.operand(0)}, {{"axis", call.integer("dim")}, {"new_axis", adds_axis}});
  };
}

void add_sequences(Table& table) {
  table.add("append.sequence add.sequence add_.sequence extend.sequence", lower_extend);
  table.add("__getitem__.sequence", lower_getitem);
  table.add("len.sequence", [](const Call& call) { return emit("SequenceLength", {call.operand(0)}); });
  table.add("list.sequence copy.sequence", [](const Call& call) { return call.operand(0); });
  table.add("cat.sequence concat.sequence", joining_sequence(false));
  table.add("stack.sequence", joining_sequence(true));
}

}  // namespace

void add_joining(Table& table) {
  add_sequences(table);
  table.add("cat concat concatenate",
            [](const Call& call) { return concatenated(call.list("tensors"), call.integer("dim")); });
  table.add("stack", [](const Call& call) { return stack(call.list("tensors"), call.integer("dim")); });
  table.add("hstack", stacking(1, 1));
  table.add("vstack row_stack", stacking(2, 0));
  table.add("dstack", stacking(3, 2));
  table.add("column_stack", [](const Call& call) {
    auto parts = call.list("tensors");
    for (auto& part : parts) {
      if (part.rank() < 2) part = unsqueeze(flatten(part), {1});
    }
    return concat(parts, 1);
  });
  for (const auto rank : counting(1, 4)) {
    const auto name = "atleast_" + std::to_string(rank) + "d";
    table.add(name + " " + name + ".Sequence", [=](const Call& call) {
      auto tensors = call.list(call.name_at(0));
      for (auto& tensor : tensors) tensor = at_least(rank, tensor);
      return call.has_list(call.name_at(0)) ? Argument(tensors) : tensors.front();
    });
  }
  table.add("block_diag", lower_block_diag);
  table.add("pad_sequence", lower_pad_sequence);

  table.add(
      "split split.Tensor split.sizes split_copy.Tensor unsafe_split.Tensor split_with_sizes split_with_sizes_copy "
      "unsafe_split_with_sizes",
      lower_split);
  table.add("chunk unsafe_chunk", lower_chunk);
  table.add("tensor_split.sections tensor_split.indices tensor_split.tensor_indices_or_sections",
            [](const Call& call) { return split_at(call, call.integer("dim")); });
  table.add("hsplit.int hsplit.array",
            [](const Call& call) { return split_at(call, call.operand(0).rank() == 1 ? 0 : 1); });
  table.add("vsplit.int vsplit.array", [](const Call& call) { return split_at(call, 0); });
  table.add("dsplit.int dsplit.array", [](const Call& call) { return split_at(call, 2); });
  table.add("unbind.int unbind_copy.int", lower_unbind);

  table.add("repeat tile", lower_repeat);
  table.add("roll", lower_roll);
  table.add("flip", [](const Call& call) { return flipped(call.tensor("self"), call.constant<Ints>("dims")); });
  table.add("flipud", [](const Call& call) { return flip(call.tensor("self"), 0); });
  table.add("fliplr", [](const Call& call) { return flip(call.tensor("self"), 1); });
  table.add("rot90", lower_rot90);
  table.add("meshgrid meshgrid.indexing", [](const Call& call) {
    return grids_of(call.list("tensors"), call.constant_or<std::string>("indexing", "ij") == "xy");
  });
  table.add("cartesian_prod", [](const Call& call) {
    const auto grids = grids_of(call.list("tensors"), false);
    return grids.size() == 1 ? grids.front() : flatten(stack(grids, -1), 0, -2);
  });
  table.add("broadcast_tensors", [](const Call& call) {
    auto tensors = call.list("tensors");
    for (const auto sizes = broadcast_sizes(tensors); auto& tensor : tensors) tensor = expand(tensor, sizes);
    return tensors;
  });
}

}  // namespace kiln::onnx
