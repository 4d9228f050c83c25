// Taking tensors apart, putting them together, and reducing them.
#include <algorithm>
#include <format>
#include <limits>

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/onnx/shapes.hpp>

namespace kiln::onnx {
namespace {

constexpr auto unbounded = std::numeric_limits<std::int64_t>::max();

Shape with_dim(const Value& x, std::int64_t axis, Dim dim) {
  auto shape = x.shape();
  shape[x.axis(axis)] = std::move(dim);
  return shape;
}

Value as_index(const Value& index) { return index.type() == Type::Int32 ? index : cast(index, Type::Int64); }

/// Runs of a matrix's rows as weights of their own, so that each can be the operand of a product.
Values stored_pieces(const Value& weight, const Values& lengths) {
  const auto& whole = *weight.facts().data;
  const auto row_bytes = whole.bytes.size() / weight.fixed_extent(0);
  Values parts;
  for (std::int64_t start = 0; const auto& length : lengths) {
    const auto rows = length.as_int().value();
    const Data part{whole.bytes.substr(start * row_bytes, rows * row_bytes), whole.owner,
                    std::format("{}[{}:{}]", whole.weight, start, start + rows)};
    parts.emplace_back(Value::Facts{
        .type = weight.type(), .shape = with_dim(weight, 0, {rows}), .data = std::make_shared<Data>(part)});
    start += rows;
  }
  return parts;
}

bool cuts_rows_of_weight(const Value& x, std::int64_t axis, const Values& lengths) {
  const auto& facts = x.facts();
  std::int64_t total = 0;
  for (const auto& length : lengths) {
    if (length.as_int() <= 0) return false;
    total += length.as_int().value_or(0);
  }
  const bool has_stored_rows = facts.data && !facts.data->weight.empty() && !facts.data->is_transposed;
  return has_stored_rows && x.rank() == 2 && x.axis(axis) == 0 && x.extent(0) == total;
}

}  // namespace

Value slice(const Value& x, std::int64_t axis, const Value& start, const Value& end, const Value& step) {
  const auto from = start.exists() ? start : 0;
  const auto to = end.exists() ? end : unbounded;
  const bool takes_the_rest = to.as_int() >= x.extent(axis).value_or(unbounded) || to.is(x.size(axis));
  if (from.is_constant(0) && takes_the_rest && step.is_constant(1)) return x;
  const auto cut = emit("Slice", {x, vector_of({from}), vector_of({to}), ints({x.axis(axis)}), vector_of({step})});
  return with_shape(cut, with_dim(x, axis, {}));
}

Value narrow(const Value& x, std::int64_t axis, const Value& start, const Value& length) {
  return with_shape(slice(x, axis, start, start + length), with_dim(x, axis, shape_from({length}).front()));
}

Value flip(const Value& x, std::int64_t axis) { return with_shape(slice(x, axis, -1, -unbounded, -1), x.shape()); }

Value take(const Value& x, std::int64_t axis, const Value& index) {
  if (index.as_int() < 0) require_opset(11, "an index from the end");
  return emit("Gather", {x, as_index(index)}, {{"axis", x.axis(axis)}});
}

Values pieces(const Value& x, std::int64_t axis, const Values& lengths) {
  if (lengths.size() <= 1) return lengths.empty() ? Values() : Values{x};
  if (cuts_rows_of_weight(x, axis, lengths)) return stored_pieces(x, lengths);
  auto parts = emit_several(lengths.size(), "Split", {x, vector_of(lengths)}, {{"axis", x.axis(axis)}});
  const auto dims = shape_from(lengths);
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = with_shape(parts[i], with_dim(x, axis, dims[i]));
  return parts;
}

Values unbind(const Value& x, std::int64_t axis) {
  Values parts;
  for (const auto index : counting(0, x.fixed_extent(axis))) parts.push_back(take(x, axis, index));
  return parts;
}

Value concat(const Values& parts, std::int64_t axis) {
  return parts.size() == 1 ? parts.front() : emit("Concat", promoted(parts), {{"axis", parts.at(0).axis(axis)}});
}

Value stack(const Values& parts, std::int64_t axis) {
  Values rows;
  for (const auto& part : parts) rows.push_back(unsqueeze(part, {axis}));
  return concat(rows, axis);
}

Value gather(const Value& x, std::int64_t axis, const Value& index) {
  return emit("GatherElements", {x, as_index(index)}, {{"axis", x.axis(axis)}});
}

// ONNX Runtime's ScatterND races on repeated indices, so every write goes through ScatterElements.
Value scatter(const Value& x, std::int64_t axis, const Value& index, const Value& source,
              const std::string& reduction) {
  Attributes attributes{{"axis", x.axis(axis)}};
  auto type = x.type();
  if (!reduction.empty()) {
    require_opset(reduction == "add" || reduction == "mul" ? 16 : 18, "a scatter with `" + reduction + "`");
    attributes.push_back({"reduction", reduction});
    // Its kernel declares every type, but reduces only some.
    type = x.is_floating() ? widened(x).type() : type == Type::Bool ? Type::Int64 : type;
  }
  return cast(emit("ScatterElements", {cast(x, type), as_index(index), cast(source, type)}, attributes), x.type());
}

Value places_in(const Value& base, const View& view) {
  return marked(view(marked(reshape(arange(base.numel()), base.sizes()), base.facts().is_complex)), false);
}

Value write_through(const Value& base, const View& view, const Value& content) {
  const auto places = places_in(base, view);
  const auto source = flatten(expand(marked(content, false), places.sizes()));
  const auto written = scatter(flatten(marked(base, false)), 0, flatten(places), source);
  return marked(reshape(written, base.sizes()), base.facts().is_complex);
}

Value reduce(const std::string& operation, const Value& x, const Ints& axes, bool keeps_axes) {
  if (axes.empty()) return x;
  Ints places;
  for (const auto axis : axes) places.push_back(x.axis(axis));
  std::ranges::sort(places);
  const auto name = "Reduce" + operation;
  if (opset() >= (operation == "Sum" ? 13 : 18)) return emit(name, {x, ints(places)}, {{"keepdims", keeps_axes}});
  return emit(name, {x}, {{"axes", places}, {"keepdims", keeps_axes}});
}

Value any(const Value& x, const Ints& axes, bool keeps_axes) {
  return reduce("Sum", cast(cast(x, Type::Bool), Type::Float), axes, keeps_axes) > 0;
}

Value all_of(const Value& x) { return x.rank() == 0 ? cast(x, Type::Bool) : !any(!x, counting(0, x.rank())); }

Value cumsum(const Value& x, std::int64_t axis) { return emit("CumSum", {x, x.axis(axis)}); }

Value sequence_of(const Values& items, const Value& like) {
  const auto& first = items.empty() ? like : items.front();
  Value::Facts facts{.type = first.type(), .shape = first.shape(), .is_sequence = true};
  for (const auto& item : items) facts.shape = common_shape(*facts.shape, item.shape());
  const auto type = static_cast<std::int64_t>(facts.type);
  const auto operation = items.empty() ? Operation{"SequenceEmpty", {}, {{"dtype", type}}, 1, "", {facts}}
                                       : Operation{"SequenceConstruct", items, {}, 1, "", {facts}};
  return Builder::current().add(operation).front();
}

}  // namespace kiln::onnx
