#include <algorithm>
#include <set>

#include <torch/csrc/jit/api/function_impl.h>

#include <kiln/graph/kernels.hpp>

#include "graph/passes.hpp"

namespace kiln::graph {
namespace {

/// What `aten::_transformer_encoder_layer_fwd` computes on a padded batch. Its attention stays one operator.
constexpr auto encoder_layer = R"(
def layer(x: Tensor, width: int, heads: int, qkv: Tensor, qkv_bias: Tensor, out: Tensor, out_bias: Tensor,
          use_gelu: bool, norm_first: bool, eps: float, scale1: Tensor, shift1: Tensor, scale2: Tensor, shift2: Tensor,
          up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor, mask: Optional[Tensor], mask_type: Optional[int]):
    y = torch.layer_norm(x, [width], scale1, shift1, eps) if norm_first else x
    x = x + torch._native_multi_head_attention(y, y, y, width, heads, qkv, qkv_bias, out, out_bias, mask, False, True, mask_type)[0]
    x = x if norm_first else torch.layer_norm(x, [width], scale1, shift1, eps)
    y = torch.linear(torch.layer_norm(x, [width], scale2, shift2, eps) if norm_first else x, up, up_bias)
    x = x + torch.linear(torch.gelu(y) if use_gelu else torch.relu(y), down, down_bias)
    return x if norm_first else torch.layer_norm(x, [width], scale2, shift2, eps)
)";

bool is_fused_layer(const Node* node) { return aten_name(node) == "_transformer_encoder_layer_fwd"; }

void replace(Node* node, Value* value) {
  node->output()->replaceAllUsesWith(value);
  node->destroy();
}

/// A trace holds the fast path itself: a nested tensor, fused layers, and padding again. This keeps the batch padded.
void unnest(Node* nest) {
  Graph& graph = *nest->owningGraph();
  std::vector<Node*> chain{nest};
  while (chain.back()->output()->uses().size() == 1 && (chain.size() == 1 || is_fused_layer(chain.back()))) {
    chain.push_back(chain.back()->output()->uses().front().user);
    if (chain.back()->outputs().size() != 1) return;
  }
  Node* pad = chain.back();
  if (aten_name(pad) != "to_padded_tensor") return;

  Value* is_padding = nullptr;
  {
    const Beside at_start(nest);
    is_padding = insert(graph, "aten::logical_not", {nest->input(1)});
    for (Node* layer : chain | std::views::filter(is_fused_layer)) {
      set_argument(layer, "mask", is_padding);
      set_argument(layer, "mask_type", graph.insertConstant(1));  // A mask of keys.
    }
  }
  replace(nest, nest->input(0));
  const Beside at_end(pad);
  replace(pad, insert(graph, "aten::masked_fill",
                      {pad->input(0), insert(graph, "aten::unsqueeze", {is_padding, -1}), pad->input(1)}));
}

void unfuse_traced(Graph& graph) {
  auto nests = nodes(graph);
  std::erase_if(nests, [](const Node* node) { return aten_name(node) != "_nested_tensor_from_mask"; });
  std::ranges::for_each(nests, unnest);
  for (Node* node : nodes(graph)) {
    if (!is_fused_layer(node)) continue;
    static const torch::jit::CompilationUnit unit(encoder_layer);
    const Beside beside(node);
    replace(node, torch::jit::insertGraph(graph, *torch::jit::toGraphFunction(unit.get_function("layer")).graph(),
                                          node->inputs())
                      .front());
  }
}

/// A script takes the fast path while the text of its reason against it is empty.
void disable_scripted_fast_paths(Graph& graph, const std::set<std::string>& layers) {
  for (Node* node : nodes(graph)) {
    const bool asks_for_reason = aten_name(node) == "len" && node->input()->type()->cast<c10::StringType>();
    const bool checks_mask = aten_name(node) == "_nested_tensor_from_mask_left_aligned";
    if (!(asks_for_reason || checks_mask) || !layers.contains(layer_of(node))) continue;
    const Beside beside(node);
    replace(node, graph.insertConstant(asks_for_reason ? c10::IValue(1) : c10::IValue(false)));
  }
  simplify(graph);
}

/// A scripted `embedding_bag` swaps its arguments if the table holds integers, which hides the weight behind a branch.
void settle_table_types(Graph& graph, const std::set<std::string>& layers) {
  for (Node* node : nodes(graph)) {
    if (aten_name(node) != "eq" || node->input(0)->node()->kind() != c10::prim::dtype ||
        !layers.contains(layer_of(node)))
      continue;
    const bool asks_for_integers =
        torch::jit::constant_as<std::int64_t>(node->input(1)) == static_cast<std::int64_t>(at::kLong);
    if (!asks_for_integers || attribute_name(node->input(0)->node()->input()) != child_name(layer_of(node), "weight"))
      continue;
    const Beside beside(node);
    replace(node, graph.insertConstant(false));
  }
}

std::set<std::string> layers_of_type(const Model& model, const Names& types) {
  std::set<std::string> layers;
  for (const auto& layer : model.layers()) {
    if (std::ranges::count(types, layer.type) > 0) layers.insert(layer.name);
  }
  return layers;
}

}  // namespace

void expose_kernels(Model& model) {
  const auto transformers =
      layers_of_type(model, {"TransformerEncoder", "TransformerEncoderLayer", "MultiheadAttention"});
  const auto bags = layers_of_type(model, {"EmbeddingBag"});
  if (transformers.empty() && bags.empty()) return;
  model.rewrite([transformers, bags](Graph& graph) {
    settle_table_types(graph, bags);
    disable_scripted_fast_paths(graph, transformers);
    unfuse_traced(graph);
    simplify(graph);
  });
}

}  // namespace kiln::graph
