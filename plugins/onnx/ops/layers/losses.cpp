// Losses, which models that score their own outputs compute at inference too.
#include <numbers>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// `count` is what the mean divides by, if not the number of elements.
Value reduced(const Call& call, const Value& losses, const Value& count = {}) {
  constexpr std::int64_t none = 0;
  constexpr std::int64_t mean = 1;
  if (call.integer("reduction") == none) return losses;
  const auto total = reduce("Sum", losses, counting(0, losses.rank()));
  return call.integer("reduction") == mean ? total / (count.exists() ? count : losses.numel()) : total;
}

/// For a loss of each pair of a prediction and a target.
Lowering loss(const std::function<Value(const Call&, const Value&, const Value&)>& function) {
  return [=](const Call& call) { return reduced(call, function(call, call.operand(0), call.operand(1))); };
}

Value huber(const Value& gap, const Value& delta) {
  return where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta));
}

Value class_loss(const Call& call, const Value& log_probabilities, double smoothing) {
  const auto axis = log_probabilities.rank() == 1 ? 0 : 1;
  const auto classes = log_probabilities.size(axis);
  const auto weights = call.tensor_or("weight", full({classes}, 1, log_probabilities.type()));
  const auto weighted = -log_probabilities * along(weights, axis, log_probabilities.rank());
  const auto target = call.tensor("target");
  if (target.is_floating())
    return reduced(call, reduce("Sum", weighted * (target * (1 - smoothing) + smoothing / classes), {axis}));

  const auto labels = with_rank(target, log_probabilities.rank() - 1);
  const auto counts = labels != call.tensor("ignore_index");
  const auto picked = within(where(counts, labels, 0), classes);
  auto losses = squeeze(gather(weighted, axis, unsqueeze(picked, {axis})), {axis});
  if (smoothing > 0) losses = losses * (1 - smoothing) + reduce("Sum", weighted, {axis}) * (smoothing / classes);
  return reduced(call, where(counts, losses, 0),
                 reduce("Sum", where(counts, take(weights, 0, picked), 0), counting(0, labels.rank())));
}

Value with_probabilities(const Call& call, const Value& x, const Value& y) {
  const auto losses = (y - 1) * maximum(log1p(-x), -100) - y * maximum(log(x), -100);
  return checked(losses * call.tensor_or("weight", 1), x >= 0 && x <= 1 && y >= 0 && y <= 1,
                 "a probability is not between 0 and 1");
}

Value with_logits(const Call& call, const Value& x, const Value& y) {
  const auto positive = (call.tensor_or("pos_weight", 1) - 1) * y + 1;
  return ((1 - y) * x - positive * log_sigmoid(x)) * call.tensor_or("weight", 1);
}

Value poisson(const Call& call, const Value& x, const Value& y) {
  const auto losses = call.flag("log_input") ? exp(x) - y * x : x - y * log(x + call.tensor("eps"));
  return call.flag("full") ? losses + where(y > 1, y * log(y) - y + 0.5 * log(2 * std::numbers::pi * y), 0) : losses;
}

Value cosine_embedding(const Call& call, const Value& a, const Value& b) {
  const auto dot = [](const Value& x, const Value& y) { return reduce("Sum", floating(x * y), {-1}); };
  const auto cosine = dot(a, b) / sqrt((dot(a, a) + 1e-12) * (dot(b, b) + 1e-12));
  const auto target = call.tensor("target");
  return where(target == 1, 1 - cosine, where(target == -1, maximum(cosine - call.tensor("margin"), 0), 0));
}

Value triplet_margin(const Call& call, const Value& anchor, const Value& positive) {
  const auto distance = [&](const Value& a, const Value& b) {
    return vector_norm(a - b + call.tensor("eps"), call.constant<double>("p"), {-1}, false);
  };
  auto apart = distance(anchor, call.tensor("negative"));
  if (call.flag("swap")) apart = minimum(apart, distance(positive, call.tensor("negative")));
  return maximum(call.tensor("margin") + distance(anchor, positive) - apart, 0);
}

Argument lower_multi_margin(const Call& call) {
  const auto x = with_rank(call.tensor("self"), 2);
  const auto target = within(reshape(call.tensor("target"), {x.size(0), 1}), x.size(1));
  const auto shortfall = pow(maximum(call.tensor("margin") - gather(x, 1, target) + x, 0), call.tensor("p"));
  const auto weight = call.has("weight") ? take(call.tensor("weight"), 0, target) : 1;
  const auto losses = reduce("Mean", where(positions(x, 1) == target, 0, shortfall * weight), {1});
  return reduced(call, with_rank(losses, call.tensor("target").rank()));
}

}  // namespace

void add_losses(Table& table) {
  table.add("mse_loss", loss([](const Call&, const Value& x, const Value& y) { return (x - y) * (x - y); }));
  table.add("l1_loss", loss([](const Call&, const Value& x, const Value& y) { return abs(x - y); }));
  table.add("huber_loss", loss([](const Call& call, const Value& x, const Value& y) {
              return huber(abs(x - y), call.tensor("delta"));
            }));
  table.add("smooth_l1_loss", loss([](const Call& call, const Value& x, const Value& y) {
              return call.tensor("beta").is_constant(0) ? abs(x - y)
                                                        : huber(abs(x - y), call.tensor("beta")) / call.tensor("beta");
            }));
  table.add("soft_margin_loss", loss([](const Call&, const Value& x, const Value& y) { return -log_sigmoid(x * y); }));
  table.add("binary_cross_entropy", loss(with_probabilities));
  table.add("binary_cross_entropy_with_logits", loss(with_logits));
  table.add("kl_div", loss([](const Call& call, const Value& x, const Value& y) {
              return call.flag("log_target") ? exp(y) * (y - x) : where(y == 0, 0, y * log(y)) - y * x;
            }));
  table.add("hinge_embedding_loss", loss([](const Call& call, const Value& x, const Value& y) {
              return where(y != 1, maximum(call.tensor("margin") - x, 0), 0) + where(y != -1, x, 0);
            }));
  table.add("margin_ranking_loss", loss([](const Call& call, const Value& a, const Value& b) {
              return maximum(call.tensor("margin") - call.tensor("target") * (a - b), 0);
            }));
  table.add("multi_margin_loss", lower_multi_margin);
  table.add("poisson_nll_loss", loss(poisson));
  table.add("cosine_embedding_loss", loss(cosine_embedding));
  table.add("triplet_margin_loss", loss(triplet_margin));
  table.add("nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward",
            [](const Call& call) { return class_loss(call, call.operand(0), 0); });
  table.add("cross_entropy_loss", [](const Call& call) {
    const auto x = call.operand(0);
    return class_loss(call, softmax("LogSoftmax", x, x.rank() == 1 ? 0 : 1), call.constant<double>("label_smoothing"));
  });
}

}  // namespace kiln::onnx
