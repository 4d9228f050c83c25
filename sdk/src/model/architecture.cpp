#include "model/architecture.hpp"

#include <format>
#include <map>

#include <torch/version.h>

namespace kiln {
namespace {

std::vector<Names> ties_among(const std::vector<Weight>& weights) {
  std::map<std::string, Names> by_first_name;
  for (const auto& weight : weights) by_first_name[weight.tie].push_back(weight.name);
  const auto ties = std::views::values(by_first_name);
  return {ties.begin(), ties.end()};
}

}  // namespace

Architecture::Architecture(torch::jit::Module tree, Capture capture, std::optional<Mode> captured_mode,
                           std::optional<CaptureRecord> record)
    : tree_(std::move(tree)), capture_(capture), captured_mode_(captured_mode), record_(std::move(record)) {
  for (const auto& [name, layer] : tree_.named_modules()) {
    const bool is_recorded = record_ && record_->layer_types.contains(name);
    const auto type = is_recorded ? record_->layer_types.at(name) : layer.type()->name().value().name();
    layer_index_.emplace(name, layers_.size());
    layers_.push_back({name, type == unknown_layer_type ? "" : type});
  }
}

const Layer* Architecture::find_layer(const std::string& name) const {
  const auto found = layer_index_.find(name);
  return found == layer_index_.end() ? nullptr : &layers_[found->second];
}

Names Architecture::methods(const std::string& layer) const {
  Names names;
  for (const auto* function : graph::attribute_of(tree_, layer).toObjectRef().type()->methods()) {
    names.push_back(function->name());
  }
  return names;
}

std::vector<c10::Argument> Architecture::signature(const std::string& layer, const std::string& name) const {
  const auto& all = graph::attribute_of(tree_, layer).toObjectRef().type()->getMethod(name).getSchema().arguments();
  return {all.begin() + 1, all.end()};
}

graph::Method Architecture::method(const std::string& layer, const std::string& name) const {
  return graph::inline_method(tree_, layer, name);
}

graph::Method Architecture::tidy_method(const std::string& layer, const std::string& name) const {
  auto& known = tidy_methods_[{layer, name}];
  if (!known.graph) {
    auto fresh = method(layer, name);
    graph::localise_ties(*fresh.graph, ties_among(weights()));
    graph::simplify(*fresh.graph);
    known = std::move(fresh);
  }
  return {known.graph->copy(), known.arguments};
}

std::vector<RecordedInput> Architecture::recorded_inputs(const std::string& layer, const std::string& name) const {
  const bool is_recorded = layer.empty() && record_ && record_->inputs.contains(name);
  return is_recorded ? record_->inputs.at(name) : std::vector<RecordedInput>();
}

SizeLimits Architecture::size_limits(const std::string& layer, const std::string& name) const {
  return layer.empty() && record_ && record_->size_limits.contains(name) ? record_->size_limits.at(name) : SizeLimits();
}

std::vector<Weight> Architecture::weights() const {
  std::vector<Weight> found;
  std::map<TensorIdentity, std::string> first_names;
  for (const auto& [layer_name, layer] : tree_.named_modules()) {
    const auto type = layer.type();
    for (std::size_t slot = 0; slot < type->numAttributes(); ++slot) {
      const auto& value = layer._ivalue()->getSlot(slot);
      if (!value.isTensor() || (!type->is_parameter(slot) && !type->is_buffer(slot))) continue;
      const auto name = child_name(layer_name, type->getAttributeName(slot));
      found.push_back({.name = name,
                       .tie = first_names.emplace(identity_of(value.toTensor()), name).first->second,
                       .value = value.toTensor().detach(),
                       .is_parameter = type->is_parameter(slot),
                       .is_persistent = !record_ || !record_->non_persistent_buffers.contains(name),
                       .requires_grad = value.toTensor().requires_grad()});
    }
  }
  return found;
}

const std::string* Architecture::weight_name(const at::Tensor& tensor) const {
  if (!weight_names_) {
    weight_names_.emplace();
    for (const auto& weight : weights()) weight_names_->emplace(identity_of(weight.value), weight.name);
  }
  const auto found = weight_names_->find(identity_of(tensor));
  return found == weight_names_->end() ? nullptr : &found->second;
}

UnknownOperator unknown_operator(const std::string& name) {
  if (name.starts_with("aten::")) {
    return UnknownOperator(std::format("it uses the operator `{}`, which LibTorch {} lacks", name, TORCH_VERSION),
                           "capture the model with a PyTorch that is no newer, or build kiln against a newer LibTorch");
  }
  return UnknownOperator(std::format("it uses the custom operator `{}`, which no loaded library defines", name),
                         "list the library that defines it in `op_libraries`, at the top of the pipeline, or give it "
                         "to a command with `--op-library`");
}

}  // namespace kiln
