// A rewrite that spoils a decoder only for one new token after twelve others, which only generation reaches.
#include <kiln/onnx.hpp>

namespace kiln::onnx {
namespace {

struct LateFault final : Rewrite {
  std::size_t apply(Graph& graph) const override {
    const auto& inputs = graph.main().inputs;
    const Node& last = *graph.producer(graph.main().outputs.front());
    const auto logits = last.inputs.front();
    const auto spoiled = graph.build_before(
        last, [&] { return Values{logits + cast(inputs[0].size(1) == 1 && inputs[1].size(1) == 13, Type::Float)}; });
    graph.replace(logits, spoiled.front());
    return 1;
  }
};

}  // namespace

KILN_ONNX_REWRITE(LateFault, "late-fault")

}  // namespace kiln::onnx
