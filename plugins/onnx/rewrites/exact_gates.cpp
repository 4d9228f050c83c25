// Replaces a quick gate by its exact form, unless it only scales values that a layer then sums or normalises.
#include <algorithm>
#include <limits>
#include <ranges>
#include <set>
#include <string>
#include <unordered_map>

#include <kiln/onnx.hpp>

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
                                                "IsNaN", "LayerNormalization", "MatMul", "MatMulNBits",
                                                "Shape"};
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
  if (name == "QuantizeLinear" || name == "DynamicQuantizeLinear") return Need::Factor;
  if (drowns_small_errors(name)) return Need::Absolute;
  if (of_results == Need::Relative) return of_results;
  return name == "Mul" ? Need::Factor : keeps_errors_small(name) ? Need::Absolute : Need::Relative;
}

class GateChooser {
 public:
  explicit GateChooser(Graph& graph) : graph_(graph) {}

  /// Returns the number of gates that it made exact.
  std::size_t choose_within(const Body& body) {
    std::size_t count = 0;
    for (const auto& output : body.outputs) needs_[output.facts().name] = Need::Relative;
    for (const auto& node : body.nodes | std::views::reverse) {
      const auto need = need_of_results(node);
      if (!need) continue;
      if (node.exact_form.exists() && settle(node, *need)) ++count;
      for (const auto& operand : node.inputs) {
        if (!graph_.producer(operand)) continue;
        auto& known = needs_[operand.facts().name];
        known = std::max(known, need_of_operands(node.op, *need));
      }
      for (const auto& inner : node.bodies) count += choose_within(inner);
    }
    return count;
  }

 private:
  /// Nothing if they have no use.
  std::optional<Need> need_of_results(const Node& node) const {
    std::optional<Need> need;
    for (const auto& result : node.outputs) {
      if (const auto found = needs_.find(result.facts().name); found != needs_.end())
        need = std::max(need.value_or(Need::Factor), found->second);
    }
    return need;
  }

  /// Returns whether the gate takes its exact form.
  bool settle(const Node& gate, Need need) {
    const bool is_exact = need != Need::Factor;
    graph_.update(gate, [&](Node& changed) {
      const auto exact = std::exchange(changed.exact_form, {});
      if (!is_exact) return;
      changed.op = "Identity";
      changed.inputs = {exact};
      changed.attributes.clear();
    });
    return is_exact;
  }

  Graph& graph_;
  std::unordered_map<std::string, Need> needs_;
};

class ExactGates final : public Rewrite {
 public:
  /// It is the first, since nothing reads the exact forms yet, and they would be removed after any other.
  int order() const override { return std::numeric_limits<int>::min(); }
  std::size_t apply(Graph& graph) const override { return GateChooser(graph).choose_within(graph.main()); }
};

}  // namespace

KILN_ONNX_REWRITE(ExactGates, "exact-gates")

}  // namespace kiln::onnx
