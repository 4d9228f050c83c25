#include "static_int8.hpp"

#include <algorithm>
#include <cmath>

#include <torch/csrc/jit/runtime/custom_operator.h>

#include <kiln/graph/kernels.hpp>

namespace kiln::quantize {
namespace {

c10::Symbol requantize_symbol() {
  static const torch::jit::RegisterOperators registered({torch::jit::Operator(
      "kiln::requantize(Tensor self, float scale, int zero_point, bool is_signed) -> Tensor",
      [](torch::jit::Stack& stack) {
        torch::jit::drop(stack, 1);
        const auto zero_point = torch::jit::pop(stack).toInt();
        const auto scale = torch::jit::pop(stack).toDouble();
        stack.back() = at::fake_quantize_per_tensor_affine(stack.back().toTensor(), scale, zero_point, 0, 255);
      },
      c10::AliasAnalysisKind::FROM_SCHEMA)});
  static const auto symbol = c10::Symbol::fromQualString("kiln::requantize");
  return symbol;
}

/// One number for each spatial dimension, or none if the argument is not constant.
std::vector<std::int64_t> spatial_argument(const graph::Node* node, const char* name, std::size_t count) {
  const auto given = graph::constant_ints(graph::argument(node, name));
  if (given.empty() || std::ranges::count(given, std::optional<std::int64_t>()) > 0) return {};
  std::vector<std::int64_t> numbers;
  for (const auto& number : given) numbers.push_back(*number);
  numbers.resize(count, numbers.front());
  return numbers;
}

/// For "same" and "valid". None where "same" would pad one side more.
std::vector<std::int64_t> named_padding(const std::string& name, const at::Tensor& weight,
                                        const std::vector<std::int64_t>& dilation) {
  std::vector<std::int64_t> padding;
  for (std::size_t i = 0; i < dilation.size(); ++i) {
    const auto total = name == "same" ? dilation[i] * (weight.size(static_cast<std::int64_t>(i) + 2) - 1) : 0;
    if (total % 2 != 0) return {};
    padding.push_back(total / 2);
  }
  return padding;
}

std::optional<StaticCall> match_convolution(graph::Node* node, const Model& model) {
  const Names kinds{"conv1d", "conv2d", "conv3d", "convolution", "_convolution", "_convolution_mode"};
  if (std::ranges::count(kinds, graph::aten_name(node)) == 0) return std::nullopt;
  const auto weight_in = [&](const char* name) {
    graph::Value* value = graph::argument(node, name);
    while (value->node()->kind() == c10::prim::unchecked_cast) value = value->node()->input();
    return model.find_weight(graph::attribute_name(value).value_or(""));
  };
  const Weight* weight = weight_in("weight");
  const Weight* bias = weight_in("bias");
  const auto bias_name = graph::attribute_name(graph::argument(node, "bias"));
  const bool has_no_bias =
      graph::argument(node, "bias")->mustBeNone() || (bias_name && graph::attribute_of(model, *bias_name).isNone());
  const auto groups = graph::constant_argument(node, "groups");
  const bool is_transposed =
      graph::argument(node, "transposed") && graph::constant_argument(node, "transposed") != c10::IValue(false);
  if (!weight || (!bias && !has_no_bias) || !groups || is_transposed || weight->value.dim() < 3) return std::nullopt;

  const std::size_t spatial = weight->value.dim() - 2;
  StaticCall call{node, 0, weight->name, 0, bias ? bias->name : ""};
  call.stride = spatial_argument(node, "stride", spatial);
  call.dilation = spatial_argument(node, "dilation", spatial);
  const auto padding = graph::constant_argument(node, "padding");
  call.padding = padding && padding->isString() ? named_padding(padding->toStringRef(), weight->value, call.dilation)
                                                : spatial_argument(node, "padding", spatial);
  call.groups = groups->toInt();
  return call.stride.empty() || call.dilation.empty() || call.padding.empty() ? std::nullopt : std::optional(call);
}

std::optional<StaticCall> match_linear(graph::Node* node, const Model& model) {
  const auto kernel = graph::match_kernel(node, model);
  if (!kernel || kernel->kind != graph::KernelCall::Kind::Linear || kernel->has_casts || kernel->addend)
    return std::nullopt;
  const auto& matrix = kernel->matrices.front();
  return StaticCall{node, graph::aten_name(node) == "addmm" ? 1U : 0U, matrix.weight, matrix.output_axis, matrix.bias};
}

}  // namespace

Levels Levels::spanning(double low, double high) {
  low = std::min(low, 0.0);
  high = std::max(high, 0.0);
  const double scale = high > low ? static_cast<float>(std::max((high - low) / 255, 1e-12)) : 1;
  return {scale, std::clamp<std::int64_t>(std::llround(-low / scale), 0, 255)};
}

Levels Levels::symmetric(double low, double high) {
  const auto reach = std::max(-low, high);
  return {reach > 0 ? static_cast<float>(std::max(reach / 127, 1e-12)) : 1, 128, true};
}

at::Tensor Levels::ends() const { return ((at::tensor({0.0F, 255.0F}) - zero_point) * scale).unsqueeze(1); }

graph::Value* insert_requantize(graph::Graph& graph, graph::Value* activation, Levels levels) {
  return graph.insert(requantize_symbol(), {activation, levels.scale, levels.zero_point, levels.is_signed});
}

std::optional<Levels> levels_of(const graph::Node* node) {
  if (!node || node->kind() != requantize_symbol()) return std::nullopt;
  return Levels{graph::constant_argument(node, "scale").value().toDouble(),
                graph::constant_argument(node, "zero_point").value().toInt(),
                graph::constant_argument(node, "is_signed").value().toBool()};
}

std::optional<StaticCall> match_static_call(graph::Node* node, const Model& model) {
  auto call = match_convolution(node, model);
  if (!call) call = match_linear(node, model);
  return call && model.weight(call->weight).value.scalar_type() == at::kFloat ? call : std::nullopt;
}

bool is_clamp(const graph::Node* node) {
  const auto name = node ? graph::aten_name(node) : "";
  return name == "relu" || name == "relu6" || name == "hardtanh";
}

graph::Node* sole_user(const graph::Value* tensor) {
  auto uses = tensor->uses();
  std::erase_if(uses, graph::reads_only_metadata);
  return uses.size() == 1 && uses.front().offset == 0 ? uses.front().user : nullptr;
}

}  // namespace kiln::quantize
