#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

struct Attention {
  Value output;
  Value weights;
};

/// A boolean mask is true where a key may be seen, and any other is added to the scores.
Attention attend(const Value& query, const Value& key, const Value& value, const Value& mask, const Value& scale,
                 double dropped) {
  const auto type = query.type();
  const auto factor = cast(scale.exists() ? scale : 1 / sqrt(query.size(-1)), type);
  // A product of halves may overflow before it is scaled. Otherwise, the runtime fuses the scale into the product.
  auto scores = type == Type::Half ? matmul(query * factor, transpose(key)) : matmul(query, transpose(key)) * factor;
  Value sees_nothing;
  if (mask.exists()) {
    const auto bias = mask.type() == Type::Bool ? where(mask, scalar(type, 0.0), lowest(type)) : cast(mask, type);
    scores = scores + bias;
    sees_nothing = !any(bias != lowest(type), {-1}, true);
  }
  const auto weights = dropout(softmax("Softmax", scores, -1), dropped);
  const auto output = matmul(weights, value);
  return {mask.exists() ? where(sees_nothing, 0, output) : output, weights};
}

/// Each head of keys serves a group of heads of queries.
Value for_each_head(const Value& x, const Value& heads) {
  if (x.size(-3).is(heads)) return x;
  const auto grouped = unsqueeze(x, {-3});
  auto sizes = grouped.sizes();
  sizes[sizes.size() - 3] = floor_divide(heads, x.size(-3));
  return flatten(expand(grouped, sizes), -4, -3);
}

Argument lower_scaled_dot_product(const Call& call) {
  const auto query = call.tensor("query");
  auto key = call.tensor("key");
  auto value = call.tensor("value");
  if (call.constant_or("enable_gqa", true) && query.rank() > 2) {
    key = for_each_head(key, query.size(-3));
    value = for_each_head(value, query.size(-3));
  }
  auto mask = call.tensor_or("attn_mask");
  if (const auto is_causal = call.tensor("is_causal"); !is_causal.is_constant(0)) {
    const auto is_past = !is_causal || arange(key.size(-2)) <= unsqueeze(arange(query.size(-2)), {1});
    mask = !mask.exists()              ? is_past
           : mask.type() == Type::Bool ? mask && is_past
                                       : where(is_past, mask, lowest(mask.type()));
  }
  return attend(query, key, value, mask, call.tensor_or("scale"), call.constant<double>("dropout_p")).output;
}

Argument lower_multi_head_attention(const Call& call) {
  const auto width = call.integer("embed_dim");
  const auto heads = call.integer("num_head");
  const auto project = [&](const char* name, std::int64_t part) {
    const auto x = linear(call.tensor(name), pieces(call.tensor("qkv_weight"), 0, Values(3, width))[part],
                          narrow(call.tensor("qkv_bias"), 0, part * width, width));
    return transpose(unflatten(x, -1, {heads, width / heads}), 1, 2);
  };
  // Its mask is true where a key is hidden. Type 1 has a row for each sequence, and the others one for each query.
  auto mask = call.has("mask") ? !call.tensor("mask") : Value();
  if (mask.exists() && call.constant_or<std::int64_t>("mask_type", 0) == 1) mask = unsqueeze(mask, {1, 2});
  const auto [output, weights] = attend(project("query", 0), project("key", 1), project("value", 2), mask, {}, 0);
  return Values{linear(flatten(transpose(output, 1, 2), 2), call.tensor("proj_weight"), call.tensor("proj_bias")),
                call.flag("average_attn_weights") ? reduce("Mean", weights, {1}) : weights};
}

}  // namespace

void add_attention(Table& table) {
  table.add("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu", lower_scaled_dot_product);
  table.add("_native_multi_head_attention", lower_multi_head_attention);
}

}  // namespace kiln::onnx
