#include "worst_layers.hpp"

#include <algorithm>

#include "verify.hpp"

namespace kiln::save {
namespace {

using Ranking = std::vector<std::pair<std::string, double>>;

void keep_worst(Ranking& ranking, std::size_t count) {
  std::ranges::stable_sort(ranking, std::greater(), &Ranking::value_type::second);
  ranking.resize(std::min(ranking.size(), count));
}

/// The value that a weight had before it was compressed. Static int8 has folded norms into those that it quantizes.
at::Tensor uncompressed(const Weight& weight, const Model& reference) {
  const Weight* own = weight.encoded ? nullptr : reference.find_weight(weight.name);
  return own && own->value.sizes() == weight.value.sizes() ? laid_out_like(own->value, weight.value) : weight.value;
}

Ranking by_change_of_weight(const Model& model, const Model& reference) {
  Ranking ranking;
  for (const auto& weight : model.weights()) {
    const bool is_bias = weight.value.dim() < 2 && !weight.mask.defined();
    if (!weight.is_parameter || !weight.value.is_floating_point() || is_bias) continue;
    const auto change =
        measure(weight.effective().to(at::kFloat), uncompressed(weight, reference).to(at::kFloat)).error;
    if (change > 0) ranking.emplace_back(weight.name, change);
  }
  return ranking;
}

Model compressed_only_in(const std::string& name, Model model, const Model& reference) {
  auto weights = model.weights();
  for (auto& weight : weights) {
    if (weight.tie == model.weight(name).tie) continue;
    weight.value = uncompressed(weight, reference);
    weight.mask.reset();
    weight.encoded.reset();
  }
  model.replace_weights(std::move(weights));
  return model;
}

}  // namespace

Names worst_layers(const Context& context) {
  constexpr std::size_t most_tried = 100;
  constexpr std::size_t most_named = 3;
  const Model& model = intended_model(context);
  auto ranking = by_change_of_weight(model, context.reference());
  keep_worst(ranking, most_tried);
  const auto is_removable = [](const Weight& weight) {
    return !weight.encoded || weight.encoded->encoding->is_removable();
  };
  if (ranking.size() > 1 && std::ranges::all_of(model.weights(), is_removable)) {
    for (std::size_t i = 0; i < ranking.size(); ++i) {
      context.progress("finding the layers that drift", i, ranking.size());
      const auto alone = compressed_only_in(ranking[i].first, model, context.reference());
      ranking[i].second = drift_between(alone, context.reference(), {{context.examples().all().front()}}).error;
    }
  }
  keep_worst(ranking, most_named);
  Names layers;
  for (const auto& [name, error] : ranking) layers.push_back(parent_name(name).empty() ? name : parent_name(name));
  return layers;
}

}  // namespace kiln::save
