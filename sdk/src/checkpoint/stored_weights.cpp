#include "checkpoint/stored_weights.hpp"

#include <algorithm>
#include <format>

#include <kiln/model/reparametrization.hpp>
#include <kiln/support/error.hpp>

#include "checkpoint/folds.hpp"

namespace kiln::binding {
namespace {

using Tensors = std::vector<at::Tensor>;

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

std::optional<Recipe> find_recipe(const std::string& name, const StoredWeights& stored, const std::string& layer,
                                  const StatedForms& forms) {
  if (stored.contains(name)) return Recipe{{name}, {}};
  const auto is_stored = [&](const std::string& key) { return stored.contains(key); };
  if (const auto computed = find_reparametrization(name, is_stored)) {
    return Recipe{computed->parts,
                  [form = *computed, layer, forms](const Tensors& parts) { return folded(form, parts, layer, forms); }};
  }
  const auto others = respellings(name);
  const auto other = std::ranges::find_if(others, is_stored);
  return other == others.end() ? std::nullopt : std::optional(Recipe{{*other}, {}});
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

}  // namespace kiln::binding
