#include "survey.hpp"

#include <algorithm>
#include <format>
#include <map>

#include <kiln/graph/kernels.hpp>
#include <kiln/model/reparametrization.hpp>

namespace kiln::quantize {
namespace {

using graph::KernelCall;

std::string kind_of(const KernelCall& call, const std::string& layer_type) {
  const auto name = graph::aten_name(call.node);
  switch (call.kind) {
    case KernelCall::Kind::Recurrent: return name == "lstm" ? "LSTM" : "GRU";
    case KernelCall::Kind::Cell: return name == "lstm_cell" ? "LSTMCell" : name == "gru_cell" ? "GRUCell" : "RNNCell";
    case KernelCall::Kind::Embedding: return "Embedding";
    case KernelCall::Kind::EmbeddingBag: return "EmbeddingBag";
    case KernelCall::Kind::Linear: break;
  }
  // A capture may spell a recurrent layer as the products inside it.
  const Names recurrent{"LSTM", "GRU", "LSTMCell", "GRUCell", "RNNCell"};
  return std::ranges::count(recurrent, layer_type) > 0 ? layer_type : "Linear";
}

void note_use(Usage& usage, graph::Node* consumer, const Model& model, Form form) {
  if (form == Form::Blocks && graph::aten_name(consumer).find("conv") != std::string_view::npos) {
    usage.kind = std::format("Conv{}d", model.weight(usage.weight).value.dim() - 2);
    return;
  }
  const auto call = graph::match_kernel(consumer, model);
  const auto matrices = call ? call->matrices : std::vector<KernelCall::Matrix>();
  const auto matrix = std::ranges::find(matrices, usage.weight, &KernelCall::Matrix::weight);
  if (!call || matrix == matrices.end()) {
    if (usage.obstacle.empty())
      usage.obstacle = std::format("`{}` has no {} form for them", consumer->kind().toQualString(),
                                   form == Form::Blocks ? "blockwise" : "dynamic quantized");
    return;
  }
  const auto kind = kind_of(*call, model.layer(parent_name(usage.weight)).type);
  const bool is_first = usage.kind.empty();
  if (!is_first && ((usage.kind != kind && form == Form::Kernels) || usage.output_axis != matrix->output_axis)) {
    usage.obstacle = "their weight is used in several ways, and would be stored for each";
  }
  usage.bias = is_first || usage.bias == matrix->bias ? matrix->bias : "";
  usage.kind = kind;
  usage.output_axis = matrix->output_axis;
}

}  // namespace

std::vector<Usage> survey(const Model& model, const EntryPoint& entry, Form form) {
  std::map<std::string, Usage> usages;
  for (const auto& method : graph::methods_of(model, entry)) {
    for (graph::Node* node : graph::nodes(*method)) {
      const auto name = graph::attribute_read_by(node);
      const Weight* weight = name ? model.find_weight(*name) : nullptr;
      if (!weight || !weight->is_parameter || weight->value.dim() < 2) continue;
      for (graph::Node* consumer : graph::consumers_of(node->output())) {
        note_use(usages.try_emplace(weight->name, Usage{.weight = weight->name}).first->second, consumer, model, form);
      }
    }
  }
  return in_order_of_weights(model, usages);
}

bool is_table_and_head(const Usage& usage, const std::vector<Usage>& all, const Model& model) {
  const auto& tie = model.weight(usage.weight).tie;
  const auto has_use = [&](const char* kind) {
    return std::ranges::any_of(all, [&](const Usage& each) {
      return each.kind == kind && each.output_axis == 0 && model.weight(each.weight).tie == tie;
    });
  };
  return has_use("Embedding") && has_use("Linear");
}

std::string label_of(const std::string& weight) { return parent_name(weight).empty() ? weight : parent_name(weight); }

std::vector<Usage> in_order_of_weights(const Model& model, std::map<std::string, Usage> usages) {
  for (const auto& captured : captured_reparametrizations(model)) {
    for (const auto& part : captured.parts) {
      if (usages.contains(part)) usages[part].obstacle = "their weight is computed; put `remove-reparam` first";
    }
  }

  std::vector<Usage> ordered;
  for (const auto& weight : model.weights()) {
    if (!usages.contains(weight.name)) continue;
    ordered.push_back(usages[weight.name]);
    if (weight.value.scalar_type() == at::kDouble) ordered.back().obstacle = "the kernels do not take float64";
    if (weight.value.numel() == 0) ordered.back().obstacle = "they are empty";
  }
  return ordered;
}

}  // namespace kiln::quantize
