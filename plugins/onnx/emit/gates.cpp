#include <algorithm>
#include <ranges>

#include "emit/passes.hpp"

namespace kiln::onnx {
namespace {

/// What the uses of a value ask of it, from least to most.
enum class Need : std::uint8_t {
  Factor,    ///< It only scales something that may have a small absolute error.
  Absolute,  ///< It may have such an error itself.
  Relative,  ///< A use may magnify a tiny value, as a logarithm does, or it is an output.
};

bool drowns_small_errors(const std::string& name) {
  static const std::set<std::string_view> names{"Conv",  "ConvTranspose",      "Gemm",   "InstanceNormalization",
                                                "IsNaN", "LayerNormalization", "MatMul", "Shape"};
  return names.contains(name);
}

bool keeps_errors_small(const std::string& name) {
  static const std::set<std::string_view> names{"Add",        "AveragePool", "BatchNormalization",
                                                "Cast",       "Concat",      "Expand",
                                                "Flatten",    "Gather",      "GlobalAveragePool",
                                                "Identity",   "MaxPool",     "Pad",
                                                "ReduceMean", "ReduceSum",   "Relu",
                                                "Reshape",    "Resize",      "Sigmoid",
                                                "Slice",      "Split",       "Squeeze",
                                                "Sub",        "Tanh",        "Transpose",
                                                "Unsqueeze"};
  return names.contains(name);
}

Need need_of_operands(const std::string& name, Need of_results) {
  if (name == "QuantizeLinear") return Need::Factor;
  if (drowns_small_errors(name)) return Need::Absolute;
  if (of_results == Need::Relative) return of_results;
  return name == "Mul" ? Need::Factor : keeps_errors_small(name) ? Need::Absolute : Need::Relative;
}

/// A value that is not among the `needs` has no use.
void choose_within(proto::GraphProto& graph, const std::map<std::string, std::string>& exact_forms,
                   std::map<std::string, Need>& needs) {
  for (const auto& output : graph.output()) needs[output.name()] = Need::Relative;
  for (auto& node : *graph.mutable_node() | std::views::reverse) {
    std::optional<Need> need;
    for (const auto& result : node.output()) {
      if (needs.contains(result)) need = std::max(need.value_or(Need::Factor), needs.at(result));
    }
    if (!need) continue;
    if (const auto exact = exact_forms.find(node.output(0)); exact != exact_forms.end() && need != Need::Factor) {
      node.set_op_type("Identity");
      node.clear_attribute();
      node.set_input(0, exact->second);
    }
    for (const auto& operand : node.input())
      needs[operand] = std::max(needs[operand], need_of_operands(node.op_type(), *need));
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) choose_within(*attribute.mutable_g(), exact_forms, needs);
    }
  }
}

}  // namespace

void choose_gates(proto::GraphProto& graph, const std::map<std::string, std::string>& exact_forms) {
  std::map<std::string, Need> needs;
  choose_within(graph, exact_forms, needs);
}

}  // namespace kiln::onnx
