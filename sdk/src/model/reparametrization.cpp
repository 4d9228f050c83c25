#include <algorithm>
#include <format>
#include <set>

#include <ATen/ATen.h>

#include <kiln/graph.hpp>
#include <kiln/model/reparametrization.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/tensors.hpp>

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

/// The reparametrization that each part belongs to.
using Owners = std::map<std::string, Reparametrization>;

const Reparametrization* with_main_part(graph::Value* input, const Owners& owners) {
  // Spectral norm flattens its weight first, which for a matrix returns the weight itself.
  graph::Value* source = graph::aten_name(input->node()) == "flatten" ? input->node()->input(0) : input;
  const auto found = owners.find(graph::attribute_name(graph::before_casts(source)).value_or(""));
  return found != owners.end() && found->first == found->second.parts.front() ? &found->second : nullptr;
}

/// Makes a graph read each weight where it computed it: at the first node that joins its main part with all the others.
void read_instead(graph::Graph& graph, const Owners& owners) {
  std::map<const graph::Value*, std::set<std::string>> parts_behind;
  for (graph::Node* node : graph::nodes(graph)) {
    std::set<std::string> parts;
    for (const graph::Value* input : node->inputs()) {
      if (const auto name = graph::attribute_name(input); name && owners.contains(*name)) parts.insert(*name);
      parts.merge(std::set(parts_behind[input]));
    }
    const auto is_completed = [&](graph::Value* input) {
      const auto* form = with_main_part(input, owners);
      return form && std::ranges::all_of(form->parts, [&](const auto& part) { return parts.contains(part); });
    };
    const auto* const main = std::ranges::find_if(node->inputs(), is_completed);
    if (main != node->inputs().end() && !node->outputs().empty()) {
      const graph::Beside beside(node);
      node->output(0)->replaceAllUsesWith(graph::insert_attribute(graph, with_main_part(*main, owners)->name));
      continue;
    }
    for (const graph::Value* output : node->outputs()) parts_behind[output] = parts;
  }
  graph::simplify(graph);
  for (graph::Node* node : graph::nodes(graph)) {
    const auto owner = owners.find(graph::attribute_read_by(node).value_or(""));
    if (owner == owners.end()) continue;
    throw Error(std::format("`{}` cannot be made a plain weight: the model also uses `{}` by itself",
                            owner->second.name, owner->first),
                "capture the model in eval mode, or remove the reparametrization before capturing it");
  }
}

Weight made_plain(const Model& model, const Reparametrization& captured) {
  std::vector<at::Tensor> parts;
  parts.reserve(captured.parts.size());
  for (const auto& name : captured.parts) parts.push_back(model.weight(name).effective());

  Weight plain = model.weight(captured.parts.front());
  plain.name = plain.tie = captured.name;
  plain.mask = captured.kind == Kind::Mask ? parts[1] != 0 : at::Tensor();
  const bool is_binary_mask = plain.mask.defined() && plain.mask.to(parts[1].scalar_type()).equal(parts[1]);
  plain.value = laid_out_like(
      is_binary_mask ? parts[0] : captured.compute(parts, model.layer(parent_name(captured.name)).type), plain.value);
  return plain;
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

void absorb(Model& model, const Reparametrization& captured) { absorb(model, std::vector{captured}); }

void absorb(Model& model, const std::vector<Reparametrization>& captured) {
  if (captured.empty()) return;
  const auto owners = std::make_shared<Owners>();
  for (const auto& form : captured) {
    for (const auto& part : form.parts) owners->emplace(model.weight(part).name, form);
  }
  std::vector<Weight> weights;
  for (const auto& weight : model.weights()) {
    const auto owner = owners->find(weight.name);
    if (owner == owners->end()) {
      weights.push_back(weight);
    } else if (weight.name == owner->second.parts.front()) {
      weights.push_back(made_plain(model, owner->second));
    }
  }
  model.replace_weights(std::move(weights));
  model.rewrite([owners](graph::Graph& graph) { read_instead(graph, *owners); });
}

}  // namespace kiln
