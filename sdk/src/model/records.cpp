#include "model/records.hpp"

#include <set>

#include <torch/csrc/jit/runtime/custom_operator.h>

#include <kiln/graph/kernels.hpp>
#include <kiln/support/streaming.hpp>
#include <kiln/support/tensors.hpp>

#include "graph/passes.hpp"

namespace kiln {

namespace {

struct HeldWeight : torch::CustomClassHolder {
  explicit HeldWeight(Weight held) : weight(std::move(held)) {}
  Weight weight;
};

void register_decoding_operator() {
  static const torch::jit::RegisterOperators registered({torch::jit::Operator(
      "kiln::decoded(Capsule weight) -> Tensor",
      [](torch::jit::Stack& stack) {
        const auto held = torch::jit::pop(stack).toCapsule();
        const Weight& weight = dynamic_cast<const HeldWeight&>(*held).weight;
        torch::jit::push(stack, laid_out_like(weight.effective(), weight.value));
      },
      c10::AliasAnalysisKind::CONSERVATIVE)});
}

}  // namespace

std::size_t float_bytes_of(const Model& model) {
  std::size_t bytes = 0;
  for (const auto& weight : model.weights())
    bytes += weight.is_first_of_tie() ? weight.value.numel() * weight.value.itemsize() : 0;
  return bytes;
}

void RecordLowering::lower(graph::Graph& graph) {
  insert_kernels(graph);
  graph::simplify(graph);
  for (graph::Node* node : graph::nodes(graph)) {
    const auto name = graph::attribute_read_by(node);
    if (const Weight* weight = name ? model_.find_weight(*name) : nullptr) lower_read(node->output(), *weight);
  }
  graph::simplify(graph);
}

void RecordLowering::insert_kernels(graph::Graph& graph) {
  std::set<std::string> asked;
  for (const auto& weight : model_.weights()) {
    if (!weight.encoded) continue;
    const auto* kernels = weight.encoded->as<graph::Kernels>();
    if (kernels && asked.insert(weight.encoded->encoding->name()).second)
      kernels->insert_kernels(graph, model_, purpose_, attributes_);
  }
}

void RecordLowering::lower_read(graph::Value* read, const Weight& weight) {
  graph::Graph& graph = *read->owningGraph();
  const graph::Beside beside(read->node());
  const auto part = [&](const char* suffix) { return graph::insert_attribute(graph, weight.name + suffix); };
  const auto dtype = weight.value.scalar_type();
  if (!weight.encoded) {
    if (weight.mask.defined())
      read->replaceAllUsesWith(graph::insert(graph, "aten::mul", {part("_orig"), part("_mask")}));
  } else if (graph::consumers_of(read).empty()) {
    attributes_[weight.name + "_shape"] = at::zeros({1}, dtype).expand(weight.value.sizes());
    read->replaceAllUsesWith(part("_shape"));
  } else if (graph::Value* decoded = insert_decoded(graph, weight)) {
    read->replaceAllUsesWith(graph::insert(graph, "aten::to", {decoded, dtype}));
  } else if (decodes_late_) {
    decode_at_each_use(read, weight);
  } else if (!attributes_.contains(weight.name)) {
    attributes_[weight.name] = set_aside(laid_out_like(weight.effective(), weight.value));
  }
}

void RecordLowering::decode_at_each_use(graph::Value* read, const Weight& weight) {
  register_decoding_operator();
  graph::Graph& graph = *read->owningGraph();
  const auto name = weight.name + "_encoded";
  attributes_[name] = c10::IValue::make_capsule(c10::make_intrusive<HeldWeight>(weight));
  for (const auto& [user, position] : std::vector(read->uses())) {
    const torch::jit::WithInsertPoint before(user);
    graph::Value* held = graph::insert_attribute(graph, name)->setType(c10::CapsuleType::get());
    user->replaceInput(position,
                       graph.insertNode(graph.create(c10::Symbol::fromQualString("kiln::decoded"), {held}))->output());
  }
}

/// A run takes the values of `decode` itself, so that the operators of a file are verified against those.
graph::Value* RecordLowering::insert_decoded(graph::Graph& graph, const Weight& weight) {
  const Encoded& encoded = weight.encoded.value();
  const auto* form = encoded.as<graph::Encoding>();
  if (!form || purpose_ == graph::Purpose::Running) return nullptr;
  std::map<std::string, graph::Value*> parts;
  for (const auto& [part, tensor] : encoded.parts) {
    attributes_[part_name(weight.name, part)] = tensor;
    parts[part] = graph::insert_attribute(graph, part_name(weight.name, part));
  }
  return form->insert_decoded(graph, parts, weight.value.sizes());
}

std::vector<Weight> plain_weights(const Model& model) {
  std::vector<Weight> plain;
  std::map<std::string, at::Tensor> masks;
  for (auto weight : model.weights()) {
    if (weight.encoded) continue;
    const auto mask = std::exchange(weight.mask, {});
    const auto name = std::exchange(weight.name, weight.name + (mask.defined() ? "_orig" : ""));
    plain.push_back(weight);
    if (!mask.defined()) continue;
    auto& shared = masks[weight.tie];
    if (!shared.defined()) shared = at::empty_like(weight.value).copy_(mask);
    plain.push_back({.name = name + "_mask", .value = shared, .is_parameter = false});
  }
  return plain;
}

}  // namespace kiln
