#include <algorithm>
#include <format>
#include <set>

#include <ATen/ATen.h>

#include <kiln/error.hpp>
#include <kiln/graph.hpp>
#include <kiln/reparametrization.hpp>
#include <kiln/tensors.hpp>

#include "graph/passes.hpp"

namespace kiln {
namespace {

using Kind = Reparametrization::Kind;

/// Half precision is too coarse for a norm.
at::Tensor widened(const at::Tensor& tensor) { return tensor.to(at::promote_types(tensor.scalar_type(), at::kFloat)); }

at::Tensor weight_normed(const at::Tensor& direction, const at::Tensor& magnitude) {
  std::vector<std::int64_t> axes;
  for (std::int64_t axis = 0; axis < direction.dim(); ++axis) {
    if (magnitude.dim() == 0 || magnitude.size(axis) == 1) axes.push_back(axis);
  }
  // An empty list would mean every axis.
  const auto norm = axes.empty() ? direction.abs() : at::linalg_vector_norm(direction, 2, axes, /*keepdim=*/true);
  return direction * (magnitude / norm);
}

at::Tensor spectral_normed(const at::Tensor& weight, const at::Tensor& u, const at::Tensor& v, bool is_transposed) {
  const bool has_rows_first = weight.size(0) == u.numel() && !is_transposed;
  const auto matrix = (has_rows_first ? weight : weight.transpose(0, 1)).reshape({u.numel(), -1});
  return weight / at::dot(u, at::mv(matrix, v));
}

/// Makes a graph read the weight where it computed it: at the first node that joins the main part with all the others.
void read_instead(graph::Graph& graph, const Reparametrization& captured) {
  std::map<const graph::Value*, std::set<std::string>> parts_behind;
  for (graph::Node* node : graph::nodes(graph)) {
    std::set<std::string> parts;
    bool takes_main_part = false;
    for (graph::Value* input : node->inputs()) {
      if (const auto name = graph::attribute_name(input); name && std::ranges::count(captured.parts, *name) > 0)
        parts.insert(*name);
      parts.merge(std::set(parts_behind[input]));
      // Spectral norm flattens its weight first, which for a matrix returns the weight itself.
      graph::Value* source = graph::aten_name(input->node()) == "flatten" ? input->node()->input(0) : input;
      takes_main_part = takes_main_part || graph::attribute_name(graph::before_casts(source)) == captured.parts.front();
    }
    if (takes_main_part && parts.size() == captured.parts.size() && !node->outputs().empty()) {
      const graph::Beside beside(node);
      node->output(0)->replaceAllUsesWith(graph::insert_attribute(graph, captured.name));
      continue;
    }
    for (const graph::Value* output : node->outputs()) parts_behind[output] = parts;
  }
  graph::simplify(graph);
  for (graph::Node* node : graph::nodes(graph)) {
    const auto name = graph::attribute_read_by(node);
    if (!name || std::ranges::count(captured.parts, *name) == 0) continue;
    throw Error(
        std::format("`{}` cannot be made a plain weight: the model also uses `{}` by itself", captured.name, *name),
        "capture the model in eval mode, or remove the reparametrization before capturing it");
  }
}

}  // namespace

at::Tensor Reparametrization::compute(const std::vector<at::Tensor>& tensors, std::string_view layer_type) const {
  if (kind == Kind::Mask) return tensors[0] * tensors[1];
  if (kind == Kind::WeightNorm) return weight_normed(widened(tensors[0]), widened(tensors[1]));
  return spectral_normed(widened(tensors[0]), widened(tensors[1]), widened(tensors[2]),
                         layer_type.find("ConvTranspose") != std::string_view::npos);
}

std::optional<Reparametrization> find_reparametrization(const std::string& name,
                                                        const std::function<bool(const std::string&)>& exists) {
  const auto inner = child_name(parent_name(name), "parametrizations." + leaf_name(name));
  for (auto& form : std::vector<Reparametrization>{
           {name, Kind::Mask, {name + "_orig", name + "_mask"}},
           {name, Kind::SpectralNorm, {name + "_orig", name + "_u", name + "_v"}},
           {name, Kind::WeightNorm, {name + "_v", name + "_g"}},
           {name, Kind::WeightNorm, {inner + ".original1", inner + ".original0"}},
           {name, Kind::SpectralNorm, {inner + ".original", inner + ".0._u", inner + ".0._v"}},
       }) {
    if (std::ranges::all_of(form.parts, exists)) return std::move(form);
  }
  return std::nullopt;
}

std::vector<Reparametrization> captured_reparametrizations(const Model& model) {
  std::vector<Reparametrization> found;
  for (const auto& weight : model.weights()) {
    const auto owner = parent_name(weight.name);
    const auto outer = parent_name(owner);
    const auto name = leaf_name(outer) == "parametrizations" ? child_name(parent_name(outer), leaf_name(owner))
                                                             : weight.name.substr(0, weight.name.rfind('_'));
    const auto form =
        find_reparametrization(name, [&](const std::string& part) { return model.find_weight(part) != nullptr; });
    if (form && form->parts.front() == weight.name && !model.find_weight(name)) found.push_back(*form);
  }
  return found;
}

void absorb(Model& model, const Reparametrization& captured) {
  std::vector<at::Tensor> parts;
  parts.reserve(captured.parts.size());
  for (const auto& name : captured.parts) parts.push_back(model.weight(name).effective());

  auto weights = model.weights();
  Weight& plain = *std::ranges::find(weights, captured.parts.front(), &Weight::name);
  plain.name = plain.tie = captured.name;
  plain.mask = captured.kind == Kind::Mask ? parts[1] != 0 : at::Tensor();
  const bool is_binary_mask = plain.mask.defined() && plain.mask.to(parts[1].scalar_type()).equal(parts[1]);
  plain.value = laid_out_like(
      is_binary_mask ? parts[0] : captured.compute(parts, model.layer(parent_name(captured.name)).type), plain.value);
  std::erase_if(weights, [&](const Weight& weight) { return std::ranges::count(captured.parts, weight.name) > 0; });
  model.replace_weights(std::move(weights));
  model.rewrite([captured](graph::Graph& graph) { read_instead(graph, captured); });
}

}  // namespace kiln
