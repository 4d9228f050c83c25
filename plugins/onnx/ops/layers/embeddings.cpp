#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// The rows that are looked up are scaled down to `max_norm` in the table itself.
Argument lower_embedding_renorm(const Call& call) {
  const auto table = call.tensor("self");
  const auto used = flatten(call.tensor("indices"));
  const auto is_used = scatter(full({table.size(0)}, false, Type::Bool), 0, used, full(used.sizes(), true, Type::Bool));
  const auto norms = vector_norm(table, call.constant<double>("norm_type"), {1}, true);
  const auto limit = call.tensor("max_norm");
  return where(unsqueeze(is_used, {1}) && norms > limit, table * (limit / (norms + 1e-7)), table);
}

Argument lower_embedding_bag(const Call& call) {
  constexpr std::int64_t mean = 1;
  constexpr std::int64_t max = 2;
  const auto table = call.tensor("weight");
  const auto indices = within(flatten(call.tensor("indices")), table.size(0));
  const auto given = within(call.tensor("offsets"), indices.size(0) + 1);
  const auto is_ordered = all_of(slice(given, 0, 0, -1) <= slice(given, 0, 1, {}));
  const auto offsets =
      checked(given, all_of(slice(given, 0, 0, 1) == 0) && is_ordered, "the offsets must start at 0 and not decrease");
  const auto bags = call.flag("include_last_offset") ? offsets.size(0) - 1 : offsets.size(0);

  // An index belongs to the last bag that has started. Padding, and what follows the last offset, go to a spare one.
  const auto starts =
      scatter(full({indices.size(0) + 1}, 0, Type::Int64), 0, offsets, full(offsets.sizes(), 1, Type::Int64), "add");
  auto bag = narrow(cumsum(starts, 0), 0, 0, indices.size(0)) - 1;
  if (call.has("padding_idx")) bag = where(indices == call.tensor("padding_idx"), bags, bag);
  auto rows = take(table, 0, indices);
  if (call.has("per_sample_weights")) rows = rows * unsqueeze(flatten(call.tensor("per_sample_weights")), {1});

  const bool is_max = call.integer("mode") == max;
  const auto blank = full({bags + 1, table.size(1)}, is_max ? lowest(table.type()) : 0, table.type());
  auto pooled = scatter(blank, 0, expand(unsqueeze(bag, {1}), rows.sizes()), rows, is_max ? "max" : "add");
  const auto counts =
      unsqueeze(scatter(full({bags + 1}, 0, Type::Int64), 0, bag, full(bag.sizes(), 1, Type::Int64), "add"), {1});
  if (is_max) pooled = where(counts == 0, 0, pooled);
  if (call.integer("mode") == mean) pooled = pooled / cast(maximum(counts, 1), pooled.type());
  return narrow(pooled, 0, 0, bags);
}

Argument lower_one_hot(const Call& call) {
  const auto x = call.tensor("self");
  const auto given = call.tensor("num_classes");
  const auto classes = given.is_constant(-1) ? extreme(true, flatten(x), {0}, false) + 1 : given;
  return cast(unsqueeze(within(x, classes), {-1}) == arange(classes), Type::Int64);
}

}  // namespace

void add_embeddings(Table& table) {
  table.add("embedding", [](const Call& call) {
    const auto rows = call.tensor("weight");
    return take(rows, 0, within(call.tensor("indices"), rows.size(0)));
  });
  table.add("embedding_renorm", lower_embedding_renorm);
  table.add("embedding_bag _embedding_bag _embedding_bag_forward_only", lower_embedding_bag);
  table.add("embedding_bag.padding_idx", [](const Call& call) {
    if (!call.has("padding_idx")) return lower_embedding_bag(call);
    return lower_embedding_bag(
        call.with("padding_idx", from_front(call.tensor("padding_idx"), call.tensor("weight").size(0))));
  });
  table.add("one_hot", lower_one_hot);
}

}  // namespace kiln::onnx
