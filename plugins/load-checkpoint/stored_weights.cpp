#include "stored_weights.hpp"

#include <algorithm>
#include <format>

namespace kiln::load_checkpoint {
namespace {

using Tensors = std::vector<at::Tensor>;

/// Half precision is too coarse for a norm.
at::Tensor widened(const at::Tensor& tensor) { return tensor.to(at::promote_types(tensor.scalar_type(), at::kFloat)); }

at::Tensor masked(const Tensors& parts) { return parts[0] * parts[1]; }

at::Tensor weight_normed(const Tensors& parts) {
  const auto direction = widened(parts[0]);
  const auto magnitude = widened(parts[1]);
  std::vector<std::int64_t> axes;
  for (std::int64_t axis = 0; axis < direction.dim(); ++axis) {
    if (magnitude.dim() == 0 || magnitude.size(axis) == 1) axes.push_back(axis);
  }
  // An empty list would mean every axis.
  const auto norm = axes.empty() ? direction.abs() : at::linalg_vector_norm(direction, 2, axes, /*keepdim=*/true);
  return direction * (magnitude / norm);
}

at::Tensor spectral_normed(const Tensors& parts, bool is_transposed) {
  const auto weight = widened(parts[0]);
  const bool has_rows_first = weight.size(0) == parts[1].numel() && !is_transposed;
  const auto matrix = (has_rows_first ? weight : weight.transpose(0, 1)).reshape({parts[1].numel(), -1});
  return weight / at::dot(widened(parts[1]), at::mv(matrix, widened(parts[2])));
}

/// Other names for the same tensor, in other releases of PyTorch or of a model.
Names respellings(const std::string& name) {
  static const std::vector<std::pair<std::string, std::string>> pairs{
      {"weight", "gamma"},
      {"bias", "beta"},
      {"parametrizations.weight.original0", "weight_g"},
      {"parametrizations.weight.original1", "weight_v"},
      {"parametrizations.weight.original", "weight_orig"},
      {"parametrizations.weight.0._u", "weight_u"},
      {"parametrizations.weight.0._v", "weight_v"}};
  Names names;
  for (const auto& [newer, older] : pairs) {
    for (const auto& [from, to] : {std::pair(newer, older), std::pair(older, newer)}) {
      if (("." + name).ends_with("." + from) && from != "gamma" && from != "beta")
        names.push_back(name.substr(0, name.size() - from.size()) + to);
    }
  }
  return names;
}

}  // namespace

std::optional<Recipe> find_recipe(const std::string& name, const StoredWeights& stored, std::string_view layer_type) {
  if (stored.contains(name)) return Recipe{{name}, {}};
  const auto spectral = [is_transposed = layer_type.starts_with("ConvTranspose")](const Tensors& parts) {
    return spectral_normed(parts, is_transposed);
  };
  const auto parametrized = child_name(parent_name(name), "parametrizations." + leaf_name(name));
  std::vector<Recipe> recipes{
      {{name + "_orig", name + "_mask"}, masked},
      {{name + "_orig", name + "_u", name + "_v"}, spectral},
      {{name + "_v", name + "_g"}, weight_normed},
      {{parametrized + ".original1", parametrized + ".original0"}, weight_normed},
      {{parametrized + ".original", parametrized + ".0._u", parametrized + ".0._v"}, spectral},
  };
  for (const auto& other : respellings(name)) recipes.push_back({{other}, {}});
  const auto found = std::ranges::find_if(recipes, [&](const Recipe& recipe) {
    return std::ranges::all_of(recipe.keys, [&](const auto& key) { return stored.contains(key); });
  });
  return found == recipes.end() ? std::nullopt : std::optional(*found);
}

at::Tensor follow(const Recipe& recipe, const StoredWeights& stored) {
  Tensors parts;
  for (const auto& key : recipe.keys) {
    const Datum& entry = *stored.at(key);
    if (const auto* opaque = entry.as<Datum::Opaque>())
      throw Error(std::format("`{}` is {}", key, opaque->description), "save the real weights as plain tensors");
    if (!entry.as<at::Tensor>()) throw Error(std::format("`{}` is not a tensor", key));
    parts.push_back(*entry.as<at::Tensor>());
  }
  try {
    return recipe.combine ? recipe.combine(parts) : parts.front();
  } catch (const c10::Error& error) {
    throw Error(std::format("{} do not fit together: {}", list_names(recipe.keys), explain(error)));
  }
}

}  // namespace kiln::load_checkpoint
