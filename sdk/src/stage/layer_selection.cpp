#include <format>

#include <kiln/compression.hpp>

namespace kiln {

Names layers_matching(const Model& model, const std::string& glob, const std::string& option) {
  Names all;
  Names found;
  for (const auto& layer : model.layers()) {
    if (!layer.name.empty()) all.push_back(layer.name);
    if (matches_glob(glob, layer.name)) found.push_back(layer.name);
  }
  if (found.empty())
    throw Error(std::format("`{}` has `{}`, which matches no layer", option, glob), suggest(glob, all));
  return found;
}

Names layers_selected(const Model& model, const std::string& entry, const std::string& option) {
  Names found;
  for (const auto& layer : model.layers()) {
    if (!entry.empty() && layer.type == without_package(entry)) found.push_back(layer.name);
  }
  return found.empty() ? layers_matching(model, entry, option) : found;
}

std::string without_package(const std::string& type) {
  return type.starts_with("torch.nn.") || type.starts_with("nn.") ? leaf_name(type) : type;
}

}  // namespace kiln
