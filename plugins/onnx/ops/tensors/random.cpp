// Random numbers. The runtime draws its own, so they agree with PyTorch's only in distribution.
#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

Value drawn(const char* name, const Values& sizes) { return emit(name, {full(sizes, 0, Type::Float)}); }

Value uniform(const Values& sizes) { return drawn("RandomUniformLike", sizes); }

/// For a factory, its `_like` form, and the method that fills a tensor.
Lowering drawing(Type usual, const std::function<Value(const Call&, const Values&)>& draw) {
  return [=](const Call& call) {
    const auto like = call.tensor_or("self");
    return cast(draw(call, like.exists() ? like.sizes() : call.list("size")),
                call.dtype_or(like.exists() ? like.type() : usual));
  };
}

Value normal(const Call& call, const Values& sizes) {
  const auto [mean, deviation] = std::pair(call.tensor_or("mean", 0), call.tensor_or("std", 1));
  const bool has_sizes = call.has("self") || call.has("size");
  return drawn("RandomNormalLike", has_sizes ? sizes : broadcast_sizes({mean, deviation})) * deviation + mean;
}

/// The indices of the largest keys.
Value largest_of(const Value& keys, const Value& count) {
  auto shape = keys.shape();
  shape.back() = shape_from({count}).front();
  return with_shape(emit_several(2, "TopK", {keys, vector_of({count})}).back(), shape);
}

/// The winner of a race of exponential clocks, each as fast as its weight, is a sample.
Argument lower_multinomial(const Call& call) {
  const auto given = widened(call.tensor("self"));
  const auto are_valid = all_of(given >= 0 && !is_infinite(given)) && all_of(any(given, {-1}));
  const auto weights = checked(given, are_valid, "probabilities must be finite, not negative, and not all 0");
  const auto count = call.tensor("num_samples");
  if (!call.flag("replacement")) return largest_of(weights / -log(uniform(weights.sizes())), count);
  const auto races = uniform(joined(weights.sizes(0, -1), {count, weights.size(-1)}));
  return extreme_index(true, unsqueeze(weights, {-2}) / -log(races), -1, false);
}

Lowering dropping(bool drops_channels) {
  return [=](const Call& call) -> Argument {
    const auto x = call.operand(0);
    const auto probability = call.constant_or("train", true) ? call.constant<double>("p") : 0;
    if (call.result_count() == 1 && (probability == 0 || !drops_channels)) return dropout(x, probability);
    auto sizes = drops_channels ? x.sizes(0, 2) : x.sizes();
    sizes.resize(x.rank(), 1);
    const auto is_kept = probability == 0 ? full(sizes, true, Type::Bool) : uniform(sizes) >= probability;
    const auto result = probability == 0 ? x : where(is_kept, x / (1 - probability), 0);
    return call.result_count() == 1 ? Argument(result) : Values{result, is_kept};
  };
}

Argument lower_alpha_dropout(const Call& call) {
  if (call.flag("train") && call.constant<double>("p") > 0) throw Unsupported("it has no lowering for train mode");
  return call.operand(0);
}

}  // namespace

Value dropout(const Value& x, double probability) {
  if (probability == 0) return x;
  return where(uniform(x.sizes()) >= probability, x / (1 - probability), 0);
}

void add_random(Table& table) {
  table.add("dropout native_dropout", dropping(false));
  table.add("feature_dropout", dropping(true));
  table.add("alpha_dropout feature_alpha_dropout", lower_alpha_dropout);
  table.add("rand rand.generator rand_like uniform", drawing(Type::Float, [](const Call& call, const Values& sizes) {
              return uniform(sizes) * (call.tensor_or("to", 1) - call.tensor_or("from", 0)) + call.tensor_or("from", 0);
            }));
  table.add(
      "randn randn.generator randn_like normal normal_functional normal.Tensor_Tensor normal.Tensor_float "
      "normal.float_Tensor normal.float_float",
      drawing(Type::Float, normal));
  table.add("randint randint.low randint_like randint_like.low_dtype",
            drawing(Type::Int64, [](const Call& call, const Values& sizes) {
              const auto low = call.tensor_or("low", 0);
              return minimum(cast(cast(uniform(sizes), Type::Double) * (call.tensor("high") - low), Type::Int64) + low,
                             call.tensor("high") - 1);
            }));
  table.add("bernoulli bernoulli.p bernoulli.Tensor", drawing(Type::Float, [](const Call& call, const Values& sizes) {
              const auto p = call.tensor_or("p", call.tensor("self"));
              return uniform(sizes) < checked(p, p >= 0 && p <= 1, "a probability is not between 0 and 1");
            }));
  table.add("exponential", drawing(Type::Float, [](const Call& call, const Values& sizes) {
              return -log(1 - uniform(sizes)) / call.tensor("lambd");
            }));
  table.add("randperm", [](const Call& call) {
    return cast(largest_of(uniform({call.tensor("n")}), call.tensor("n")), call.dtype_or(Type::Int64));
  });
  table.add("multinomial", lower_multinomial);
}

}  // namespace kiln::onnx
