#include <torch/csrc/jit/runtime/custom_operator.h>

#include <kiln/graph.hpp>

namespace kiln::graph {
namespace {

namespace jit = torch::jit;

thread_local std::vector<Probe> probes;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

void register_probe_operator() {
  static const jit::RegisterOperators registered({jit::Operator(
      "kiln::probe(Tensor value, int index) -> ()",
      [](jit::Stack& stack) {
        const auto index = jit::pop(stack).toInt();
        // A branch that raises leaves its results without a value.
        if (const auto value = jit::pop(stack); value.isTensor()) probes.at(index)(value.toTensor());
      },
      c10::AliasAnalysisKind::CONSERVATIVE)});
}

}  // namespace

c10::IValue observe(const Model& model, const Example& example,
                    const std::function<void(Graph&, const PlaceProbe&)>& place) {
  register_probe_operator();
  probes.clear();
  Model probed = model;
  probed.rewrite([&](Graph& graph) {
    place(graph, [&](Node* before, Value* tensor, Probe probe) {
      const Beside beside(before);
      Value* index = graph.insertConstant(static_cast<std::int64_t>(probes.size()));
      graph.insertNode(graph.create(c10::Symbol::fromQualString("kiln::probe"), {tensor, index}, 0));
      probes.push_back(std::move(probe));
    });
  });
  auto outputs = probed.call(example.entry, model.arguments(example));
  probes.clear();
  return outputs;
}

}  // namespace kiln::graph
