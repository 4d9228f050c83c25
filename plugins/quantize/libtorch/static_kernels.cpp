// With dynamic_kernels.cpp, the only code that touches quantized tensors, which are deprecated upstream.
#include "libtorch/static_kernels.hpp"

#include <algorithm>
#include <format>

#include "libtorch/dynamic_kernels.hpp"
#include "static_int8.hpp"

namespace kiln::quantize {
namespace {

/// Kernels give channels last, on which a later `view` would fail. Their own kind, and a few between, take any order.
bool takes_any_order(const graph::Value* tensor) {
  return std::ranges::all_of(tensor->uses(), [](const torch::jit::Use& use) {
    const auto name = graph::aten_name(use.user);
    const bool passes_on = is_clamp(use.user) || name == "add" || name == "max_pool2d";
    return name == "quantize_per_tensor" || levels_of(use.user) || (passes_on && takes_any_order(use.user->output()));
  });
}

class StaticLowering {
 public:
  StaticLowering(graph::Graph& graph, const Model& model, graph::Attributes& packed)
      : graph_(graph), model_(model), packed_(packed) {}

  void run() {
    for (graph::Node* node : graph::nodes(graph_)) {
      const graph::Beside beside(node);
      if (const auto levels = levels_of(node); levels && !integers_.contains(node)) {
        integers_[node] = graph::insert(graph_, "aten::quantize_per_tensor",
                                        {node->input(0), levels->scale, levels->zero_point, at::kQUInt8});
      } else if (const auto call = match_static_call(node, model_)) {
        lower_call(*call);
      }
    }
    std::vector<graph::Node*> replaced;
    // Only what no kernel has taken as integers is needed in float.
    for (graph::Node* node : graph::nodes(graph_) | std::views::reverse) {
      if (!levels_of(node)) continue;
      const graph::Beside beside(node);
      node->output()->replaceAllUsesWith(floats(integers_.at(node), node->output()));
      replaced.push_back(node);
    }
    for (graph::Node* node : replaced) node->destroy();  // So that a second pass finds nothing to do.
  }

 private:
  graph::Value* floats(graph::Value* integers, const graph::Value* in_place_of) {
    graph::Value* restored = graph::insert(graph_, "aten::dequantize", {integers});
    return takes_any_order(in_place_of) ? restored : graph::insert(graph_, "aten::contiguous", {restored});
  }

  void lower_call(const StaticCall& call) {
    const Scheme* scheme = scheme_of(model_.weight(call.weight));
    graph::Node* source = call.node->input(call.input)->node();
    graph::Node* next = sole_user(call.node->output());
    const bool has_relu = next && graph::aten_name(next) == "relu";
    graph::Node* sink = is_clamp(next) ? sole_user(next->output()) : next;
    const auto levels = levels_of(sink);
    if (!scheme || !scheme->is_static() || !integers_.contains(source) || !levels) return;

    const bool is_linear = call.stride.empty();
    const auto kernel = is_linear ? "quantized::linear" : std::format("quantized::conv{}d", call.stride.size());
    graph::Value* input = integers_[source];
    if (is_linear)
      input = graph::insert(graph_, "aten::unsqueeze", {input, 0});  // The kernel needs two dimensions at least.
    graph::Value* result = graph::insert(graph_, (kernel + (has_relu ? "_relu" : "")).c_str(),
                                         {input, read_packed(call, kernel), levels->scale, levels->zero_point});
    if (is_linear) result = graph::insert(graph_, "aten::squeeze", {result, 0});
    // No kernel has another clamp built in. That one stays, and rounds to the same levels again.
    if (has_relu || sink == next) integers_[sink] = result;
    call.node->output()->replaceAllUsesWith(graph::insert(graph_, "aten::dequantize", {result}));
    call.node->destroy();
  }

  graph::Value* read_packed(const StaticCall& call, const std::string& kernel) {
    const auto name =
        std::format("{}_packed{}", call.weight, uses_[call.weight]++ == 0 ? "" : std::to_string(uses_[call.weight]));
    const Weight& weight = model_.weight(call.weight);
    use_engine_of(*scheme_of(weight));
    std::vector<c10::IValue> arguments{
        at::_make_per_channel_quantized_tensor(part_of(weight, "values").transpose(0, call.output_axis).contiguous(),
                                               part_of(weight, "scale").to(at::kDouble),
                                               part_of(weight, "zero_point").to(at::kLong), 0),
        call.bias.empty() ? c10::IValue() : model_.weight(call.bias).effective().contiguous()};
    if (!call.stride.empty())
      arguments.insert(arguments.end(), {call.stride, call.padding, call.dilation, call.groups});
    packed_[name] = call_operator((kernel + "_prepack").c_str(), arguments);
    return graph::insert_attribute(graph_, name, packed_[name].type());
  }

  graph::Graph& graph_;
  const Model& model_;
  graph::Attributes& packed_;
  std::map<graph::Node*, graph::Value*> integers_;  ///< The quantized tensor of each `kiln::requantize`.
  std::map<std::string, int> uses_;
};

}  // namespace

void lower_static_int8(graph::Graph& graph, const Model& model, graph::Attributes& packed) {
  StaticLowering(graph, model, packed).run();
}

}  // namespace kiln::quantize
