#include <algorithm>
#include <format>
#include <set>

#include <ATen/ATen.h>

#include <kiln/compression.hpp>

namespace kiln {
namespace {

std::int64_t stored_bytes(const Model& model) {
  std::uint64_t total = 0;
  std::set<std::string> counted_ties;
  for (const auto& weight : model.weights()) {
    if (weight.quantized || counted_ties.insert(weight.tie).second) total += weight.stored_bytes();
  }
  return static_cast<std::int64_t>(total);
}

struct Tally {
  double zeros = 0;
  double elements = 0;

  double sparsity() const { return elements > 0 ? zeros / elements : 0; }
};

}  // namespace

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

void set_compressed(Context& context, const Model& after, const Names& touched) {
  std::set<std::string> touched_ties;
  for (const auto& name : touched) touched_ties.insert(after.weight(name).tie);
  Tally part;
  Tally whole;
  Literal::Table each;
  for (const auto& weight : after.weights()) {
    if (!weight.is_parameter || !weight.is_first_of_tie()) continue;
    const auto elements = static_cast<double>(weight.value.numel());
    const auto zeros = elements - at::count_nonzero(weight.effective()).item<double>();
    whole = {whole.zeros + zeros, whole.elements + elements};
    if (touched_ties.contains(weight.tie)) part = {part.zeros + zeros, part.elements + elements};
    if (touched_ties.contains(weight.tie)) each.emplace_back(weight.name, Literal{Tally{zeros, elements}.sparsity()});
  }
  if (touched.empty()) part = whole;

  const auto bytes_before = stored_bytes(context.model());
  const auto bytes_after = stored_bytes(after);
  context.metric("sparsity", {part.sparsity()});
  context.metric("model_sparsity", {whole.sparsity()});
  context.metric("layer_sparsity", {each});
  context.metric("bytes_before", {bytes_before});
  context.metric("bytes_after", {bytes_after});
  context.info(std::format("sparsity {:.1f}% ({:.1f}% of all parameters); the weights go from {} to {}",
                           100 * part.sparsity(), 100 * whole.sparsity(), format_bytes(bytes_before),
                           format_bytes(bytes_after)));
  context.set_model(after);
}

}  // namespace kiln
