#include "libtorch/converted.hpp"

#include <algorithm>
#include <format>

#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <kiln/kiln.hpp>

#include "encodings/quantization.hpp"
#include "libtorch/packed_layers.hpp"

namespace kiln::quantize {
namespace {

using torch::jit::NamedValue;
using Operands = std::vector<NamedValue>;

bool is_quantized_operator(const graph::Node* node) {
  return node->kind().ns() == c10::Symbol::fromQualString("namespaces::quantized");
}

/// The operators that take the same arguments as their namesakes in ATen, and then the levels of their result.
bool has_namesake(const std::string& name) {
  static const Names names{"add",     "mul",     "cat",        "matmul",    "hardswish",
                           "sigmoid", "softmax", "group_norm", "layer_norm"};
  return std::ranges::count(names, name) > 0;
}

/// Rewrites one graph. A value that was a quantized tensor, or a list of them, becomes floats with known levels.
class Unconversion {
 public:
  Unconversion(graph::Graph& graph, const Model& model, const PackedLayers& layers, Activations activations)
      : graph_(graph), model_(model), layers_(layers), activations_(activations) {}

  void run() {
    rewrite_block(*graph_.block());
    if (std::ranges::any_of(graph_.outputs(), [&](auto* output) { return levels_.contains(output); }))
      throw Error("the model returns a quantized tensor, which ONNX has no type for", "end it with a DeQuantStub");
    torch::jit::EliminateDeadCode(graph_.shared_from_this());
  }

 private:
  void rewrite_block(graph::Block& block) {
    for (graph::Node* node : std::vector<graph::Node*>(block.nodes().begin(), block.nodes().end())) {
      for (graph::Block* inner : node->blocks()) rewrite_block(*inner);
      const graph::Beside beside(node);
      if (is_quantized_operator(node)) {
        rewrite_kernel(node);
      } else if (graph::aten_name(node) == "quantize_per_tensor") {
        if (constant_at(node->input(3)).toScalarType() != at::kQUInt8)
          throw Error(graph::describe(node) + " makes activations of another type than quint8",
                      "quantize them to quint8");
        replace(node, node->input(0), levels_at(node, 1));
      } else if (const auto levels = levels_among_inputs(node)) {
        rewrite_user(node, *levels);
      }
    }
  }

  /// A capture may read a scale from a buffer.
  c10::IValue constant_at(graph::Value* value) const {
    if (const auto constant = torch::jit::toIValue(value)) return *constant;
    if (const Weight* weight = model_.find_weight(graph::attribute_name(value).value_or(""))) return weight->value;
    const Names conversions{"Float", "Int", "FloatImplicit", "IntImplicit", "ScalarImplicit", "item"};
    if (std::ranges::count(conversions, graph::aten_name(value->node())) > 0)
      return constant_at(value->node()->input(0));
    throw Error(graph::describe(value->node()) + " computes the scale of a quantized tensor as the model runs",
                "save the model as TorchScript");
  }

  Levels levels_at(graph::Node* node, std::size_t first) const {
    const auto number = [&](std::size_t place) {
      const auto value = constant_at(node->input(place));
      return value.isTensor() ? value.toTensor().item() : value.toScalar();
    };
    return {number(first).toFloat(), number(first + 1).toLong()};
  }

  /// For a branch, those that it returns.
  std::optional<Levels> levels_among_inputs(const graph::Node* node) const {
    auto values = node->inputs().vec();
    for (const graph::Block* block : node->blocks()) std::ranges::copy(block->outputs(), std::back_inserter(values));
    const auto found = std::ranges::find_if(values, [&](auto* value) { return levels_.contains(value); });
    return found == values.end() ? std::nullopt : std::optional(levels_.at(*found));
  }

  /// Has the operator say which levels it chooses for its result.
  Levels levels_chosen_by(graph::Node* node) const {
    const auto& given = levels_.at(node->input(0));
    torch::jit::Stack stack{at::quantize_per_tensor(at::zeros({1}), given.scale, given.zero_point, at::kQUInt8)};
    for (graph::Value* input : node->inputs().slice(1)) stack.push_back(constant_at(input));
    node->getOperation()(stack);
    return {static_cast<float>(stack.front().toTensor().q_scale()), stack.front().toTensor().q_zero_point()};
  }

  graph::Value* on_levels(graph::Value* value, const Levels& levels) {
    const auto ends = levels.ends();
    graph::Value* result =
        activations_ == Activations::Rounded
            ? insert_requantize(graph_, value, levels)
            : graph::insert(graph_, "aten::clamp", {value, ends[0].item<double>(), ends[1].item<double>()});
    levels_[result] = levels;
    return result;
  }

  void replace(graph::Node* node, graph::Value* result, const std::optional<Levels>& levels) {
    node->output()->replaceAllUsesWith(levels ? on_levels(result, *levels) : result);
    node->destroy();
  }

  /// Any other operator gives a quantized tensor with the levels of its input.
  void rewrite_user(graph::Node* node, Levels levels) {
    const std::string name(graph::aten_name(node));
    if (name == "dequantize")
      return replace(node, graph::insert(graph_, "aten::clone", {node->input(0)}), std::nullopt);
    if (name == "q_scale") return replace(node, graph_.insertConstant(levels.scale), std::nullopt);
    if (name == "q_zero_point") return replace(node, graph_.insertConstant(levels.zero_point), std::nullopt);
    if (node->kind() == c10::Symbol::prim("is_quantized"))
      return replace(node, graph_.insertConstant(true), std::nullopt);
    if (name.starts_with("sigmoid") || name.starts_with("tanh") || name.starts_with("hardsigmoid"))
      levels = levels_chosen_by(node);
    const graph::Beside beside(node, graph::Beside::Side::After);
    for (graph::Value* output : node->outputs()) {
      const auto tensor = output->type()->cast<c10::TensorType>();
      if (tensor && !name.empty()) {
        output->setType(c10::TensorType::get());
        graph::Value* rounded = on_levels(output, levels);
        output->replaceAllUsesAfterNodeWith(rounded->node(), rounded);
      } else if (tensor || output->type()->isSubtypeOf(*c10::ListType::ofTensors())) {
        levels_[output] = levels;
      }
    }
  }

  void rewrite_kernel(graph::Node* node) {
    std::string name = node->kind().toUnqualString();
    const auto relu = name.find("_relu");
    const bool has_relu = relu != std::string::npos && name != "leaky_relu";
    if (has_relu) name.erase(relu, std::string_view("_relu").size());
    graph::Value* result = in_float(node, name);
    if (!result) return;  // The exporter names it among those that it has no form for.
    if (has_relu) result = graph::insert(graph_, "aten::relu", {result});
    const bool is_told = node->inputs().back()->type() == c10::IntType::get() && node->inputs().size() > 2;
    if (name == "linear_dynamic") return replace(node, result, std::nullopt);
    if (name == "elu") return replace(node, result, levels_at(node, 1));
    replace(node, result, is_told ? levels_at(node, node->inputs().size() - 2) : levels_chosen_by(node));
  }

  graph::Value* in_float(graph::Node* node, const std::string& name) {
    const auto in = [&](std::size_t place) { return node->input(place); };
    const auto plain = [&](const std::string& aten, const Operands& operands) {
      return graph::insert(graph_, ("aten::" + aten).c_str(), operands);
    };
    const auto count = node->inputs().size();
    if (const auto layer = count > 1 ? layers_.find(packed_name(in(1))) : layers_.end(); layer != layers_.end())
      return insert_layer(name, in(0), layer->second);
    if (name == "add_scalar" || name == "mul_scalar" || (count == 2 && (name == "add" || name == "mul")))
      return plain(name.substr(0, 3), {in(0), in(1)});
    if (has_namesake(name)) return plain(name, Operands(node->inputs().begin(), node->inputs().end() - 2));
    if (name.starts_with("batch_norm"))
      return plain("batch_norm", {in(0), in(1), in(2), in(3), in(4), false, 0.0, in(5), false});
    if (name == "instance_norm")
      return plain(name, {in(0), in(1), in(2), c10::IValue(), c10::IValue(), true, 0.0, in(3), false});
    if (name == "leaky_relu") return plain(name, {in(0), in(1)});
    if (name == "elu") return plain(name, {in(0), in(3), in(4), in(5)});
    return name == "relu6" ? plain(name, {in(0)}) : nullptr;
  }

  graph::Value* insert_layer(const std::string& name, graph::Value* input, const PackedLayer& layer) {
    Operands operands{input, graph::insert_attribute(graph_, layer.weight)};
    operands.emplace_back(layer.bias.empty() ? graph_.insertConstant({}) : graph::insert_attribute(graph_, layer.bias));
    if (name == "linear" || name == "linear_dynamic") return graph::insert(graph_, "aten::linear", operands);
    if (!name.starts_with("conv") || name.find("_add") != std::string::npos || name.ends_with("dynamic"))
      return nullptr;
    operands.insert(operands.end(), {c10::IValue(layer.stride), c10::IValue(layer.padding), c10::IValue(layer.dilation),
                                     layer.is_transposed, c10::IValue(layer.output_padding), layer.groups});
    return graph::insert(graph_, "aten::convolution", operands);
  }

  graph::Graph& graph_;
  const Model& model_;
  const PackedLayers& layers_;
  Activations activations_;
  std::map<const graph::Value*, Levels> levels_;
};

}  // namespace

bool unconvert(Model& model, Activations activations) {
  const auto before = graph::of(model, {});
  const auto is_converted = [](const graph::Node* node) {
    return is_quantized_operator(node) || graph::aten_name(node) == "quantize_per_tensor";
  };
  if (std::ranges::none_of(graph::nodes(*before), is_converted)) return false;
  const auto layers = unpack_layers(*before, model, activations == Activations::Rounded);
  model.rewrite([source = model, layers, activations](graph::Graph& graph) {
    Unconversion(graph, source, layers, activations).run();
  });
  return true;
}

}  // namespace kiln::quantize
