#include "graph/library_operators.hpp"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include <kiln/support/error.hpp>

namespace kiln::graph {
namespace {

namespace jit = torch::jit;

constexpr const char* grouped_product = "transformers::grouped_mm_fallback";

// `aten::_grouped_mm` computes the same, but takes only some widths and types.
constexpr const char* grouped_product_source = R"(
def grouped_product(rows: Tensor, experts: Tensor, ends: Tensor) -> Tensor:
  products: List[Tensor] = []
  start = 0
  for expert in range(experts.size(0)):
    end = int(ends[expert])
    products.append(torch.mm(rows[start:end], experts[expert]))
    start = end
  products.append(rows.new_zeros([rows.size(0) - start, experts.size(2)]))
  return torch.cat(products)
)";

}  // namespace

void declare_library_operators() {
  if (!jit::getAllOperatorsFor(c10::Symbol::fromQualString(grouped_product)).empty()) return;
  jit::registerOperator(jit::Operator(
      std::string(grouped_product) + "(Tensor input, Tensor weight, Tensor offs) -> Tensor",
      [](jit::Stack& /*stack*/) {
        throw Error(std::string(grouped_product) + " can be called only by a layer's method");
      },
      c10::AliasAnalysisKind::FROM_SCHEMA));
}

void expand_library_operators(Graph& graph) {
  const auto kind = c10::Symbol::fromQualString(grouped_product);
  for (Node* node : nodes(graph)) {
    if (node->kind() != kind) continue;
    static const jit::CompilationUnit unit(grouped_product_source);
    const auto definition = jit::toGraphFunction(unit.get_function("grouped_product")).graph()->copy();
    for (Node* part : nodes(*definition)) {
      part->setSourceRange(node->sourceRange());
      part->setScope(node->scope());
    }
    {
      const Beside beside(node);
      node->output()->replaceAllUsesWith(jit::insertGraph(graph, *definition, node->inputs()).front());
    }
    node->destroy();
  }
}

}  // namespace kiln::graph
