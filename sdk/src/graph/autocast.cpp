#include <set>

#include <ATen/core/dispatch/Dispatcher.h>

#include <kiln/autocast.hpp>

namespace kiln::graph {
namespace {

using Operators = std::set<std::string_view>;

const Operators& reduced_operators() {
  static const Operators operators{
      "_addmm_activation", "_convolution", "_native_multi_head_attention", "addbmm", "addmm", "baddbmm", "bmm",
      "conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
      "linalg_vecdot", "linear", "matmul", "mm", "prelu", "scaled_dot_product_attention",
      // Autocast reaches the rest through the products inside them.
      "_convolution_mode", "_transformer_encoder_layer_fwd", "addmv", "bilinear", "convolution", "dot", "einsum", "gru",
      "gru_cell", "inner", "linalg_matmul", "linalg_multi_dot", "lstm", "lstm_cell", "mv", "rnn_relu", "rnn_relu_cell",
      "rnn_tanh", "rnn_tanh_cell", "tensordot"};
  return operators;
}

bool autocast_has_kernel_for(const Node* node) {
  const auto* schema = node->maybeSchema();
  const auto found = schema ? c10::Dispatcher::singleton().findOp(schema->operator_name()) : std::nullopt;
  return found && found->hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU);
}

c10::Symbol chosen_precision() { return c10::Symbol::attr("chosen_precision"); }

bool is_tensor(const c10::TypePtr& type) { return type->cast<c10::TensorType>() != nullptr; }

/// Makes a list like `list` from a function of each item.
Value* insert_map(Value* list, const std::function<Value*(Value*)>& function) {
  Graph& graph = *list->owningGraph();
  const auto item_type = list->type()->containedType(0);
  if (list->node()->kind() == c10::prim::ListConstruct && list->uses().size() == 1) {
    std::vector<Value*> items;
    for (Value* item : list->node()->inputs()) items.push_back(function(item));
    return graph.insertNode(graph.createList(item_type, items))->output();
  }
  Value* result = graph.insertNode(graph.createList(item_type, {}))->output();
  Value* always = graph.insertConstant(true);
  Block* body =
      graph.insertNode(graph.create(c10::prim::Loop, {insert(graph, "aten::len", {list}), always}, 0))->addBlock();
  const torch::jit::WithInsertPoint in_body(body);
  Value* index = body->addInput()->setType(c10::IntType::get());
  insert(graph, "aten::append", {result, function(insert(graph, "aten::__getitem__", {list, index}))});
  body->registerOutput(always);
  return result;
}

/// Applies a function to an optional's value, if it has one.
Value* insert_if_present(Value* optional, const std::function<Value*(Value*)>& function) {
  Graph& graph = *optional->owningGraph();
  Value* none = graph.insertConstant(c10::IValue());
  Node* branch = graph.insertNode(graph.create(c10::prim::If, {insert(graph, "aten::__isnot__", {optional, none})}));
  const torch::jit::WithInsertPoint if_present(branch->addBlock());
  branch->blocks()[0]->registerOutput(
      function(graph.insertUncheckedCast(optional, optional->type()->containedType(0))));
  branch->addBlock()->registerOutput(none);
  return branch->output()->setType(optional->type());
}

}  // namespace

Precision autocast_precision(const Node* node) {
  static const Operators norms{"group_norm",        "instance_norm",     "layer_norm",
                               "native_group_norm", "native_layer_norm", "rms_norm"};
  static const Operators writes{"index_add", "index_copy", "index_put",   "lerp",          "masked_scatter",
                                "put",       "scatter",    "scatter_add", "scatter_reduce"};
  auto name = aten_name(node);
  if (reduced_operators().contains(name)) return Precision::Reduced;
  if (norms.contains(name)) return Precision::FullInside;
  if (name.ends_with('_')) name.remove_suffix(1);
  if (writes.contains(name)) return Precision::LikeSelf;
  // Of the operators that autocast lists, all the others run in float32, except two that promote by themselves.
  if (name.empty() || name == "cat" || name == "stack") return Precision::AsGiven;
  return autocast_has_kernel_for(node) ? Precision::Full : Precision::AsGiven;
}

Value* insert_cast(Value* value, at::ScalarType dtype) {
  Graph& graph = *value->owningGraph();
  const auto& type = value->type();
  if (is_tensor(type)) {
    return dtype == at::kFloat
               ? insert(graph, "aten::_autocast_to_full_precision", {value, true, true})
               : insert(graph, "aten::_autocast_to_reduced_precision", {value, true, true, dtype, dtype});
  }
  const auto cast = [dtype](Value* item) { return insert_cast(item, dtype); };
  if (type->containedTypes().empty() || !is_tensor(type->containedType(0))) return value;
  if (type->cast<c10::ListType>()) return insert_map(value, cast);
  return type->cast<c10::OptionalType>() ? insert_if_present(value, cast) : value;
}

void compute_in(Node* node, Precision precision, at::ScalarType reduced) {
  if (precision == Precision::AsGiven || node->inputs().empty()) return;
  Graph& graph = *node->owningGraph();
  Value* first = node->input(0);
  const Beside before(node);
  if (precision == Precision::LikeSelf) {
    for (const auto* name : {"source", "src", "values", "end"}) {
      Value* operand = argument(node, name);
      if (operand && is_tensor(operand->type()))
        set_argument(node, name, insert(graph, "aten::type_as", {operand, first}));
    }
    return;
  }
  for (std::size_t i = 0; i < node->inputs().size(); ++i) {
    node->replaceInput(i, insert_cast(node->input(i), precision == Precision::Reduced ? reduced : at::kFloat));
  }
  if (precision == Precision::FullInside) {
    const Beside after(node, Beside::Side::After);
    Value* restored = insert(graph, "aten::type_as", {node->output(0), first});
    node->output(0)->replaceAllUsesAfterNodeWith(restored->node(), restored);
  }
}

bool has_chosen_precision(const Node* node) { return node->hasAttribute(chosen_precision()); }

void mark_chosen_precision(Node* node) { node->i_(chosen_precision(), 1); }

}  // namespace kiln::graph
