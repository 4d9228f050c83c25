#include <algorithm>
#include <map>
#include <set>

#include <ATen/core/dispatch/Dispatcher.h>

#include <kiln/graph/autocast.hpp>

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

bool holds_tensors(const c10::TypePtr& type) {
  return is_tensor(type) || std::ranges::any_of(type->containedTypes(), holds_tensors);
}

/// A list, tuple or dictionary with tensors whose members are just those that it was made with.
bool is_literal_container(const Value* value) {
  const auto kind = value->node()->kind();
  const auto may_change = [](const torch::jit::Use& use) {
    if (const auto* schema = use.user->maybeSchema()) return schema->is_mutable();
    const auto user = use.user->kind();
    return user != c10::prim::Return && user != c10::prim::TupleConstruct && user != c10::prim::DictConstruct;
  };
  const auto has_tensors = [](const Value* member) {
    return holds_tensors(member->type()) || is_literal_container(member);
  };
  const bool is_unchanged = (kind == c10::prim::ListConstruct || kind == c10::prim::DictConstruct) &&
                            std::ranges::none_of(value->uses(), may_change);
  return (kind == c10::prim::TupleConstruct || is_unchanged) &&
         std::ranges::any_of(value->node()->inputs(), has_tensors);
}

/// Runs a body for each item of a list.
void insert_for_each(Value* list, const std::function<void(Value*)>& body) {
  Graph& graph = *list->owningGraph();
  Value* always = graph.insertConstant(true);
  Block* block =
      graph.insertNode(graph.create(c10::prim::Loop, {insert(graph, "aten::len", {list}), always}, 0))->addBlock();
  const torch::jit::WithInsertPoint inside(block);
  body(insert(graph, "aten::__getitem__", {list, block->addInput()->setType(c10::IntType::get())}));
  block->registerOutput(always);
}

Value* insert_dict_map(Value* dict, const std::function<Value*(Value*)>& function) {
  Graph& graph = *dict->owningGraph();
  Value* result = insert(graph, "aten::copy", {dict});
  insert_for_each(insert(graph, "aten::keys", {dict}), [&](Value* key) {
    insert(graph, "aten::_set_item", {result, key, function(insert(graph, "aten::__getitem__", {dict, key}))});
  });
  return result;
}

/// Makes a list like `list` from a function of each item.
Value* insert_map(Value* list, const std::function<Value*(Value*)>& function) {
  Graph& graph = *list->owningGraph();
  const auto item_type = list->type()->containedType(0);
  Value* result = graph.insertNode(graph.createList(item_type, {}))->output();
  insert_for_each(list, [&](Value* item) { insert(graph, "aten::append", {result, function(item)}); });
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
  if (is_literal_container(value)) {
    std::map<Value*, Value*> members;
    for (Value* member : value->node()->inputs()) members[member] = cast(member);
    return graph.insertNode(graph.createClone(value->node(), [&](Value* member) { return members.at(member); }))
        ->output();
  }
  if (!holds_tensors(type)) return value;
  if (type->cast<c10::ListType>()) return insert_map(value, cast);
  if (type->cast<c10::OptionalType>()) return insert_if_present(value, cast);
  if (type->cast<c10::DictType>()) return insert_dict_map(value, cast);
  const auto tuple = type->cast<c10::TupleType>();
  if (!tuple) return value;
  std::vector<Value*> members;
  for (Value* member : torch::jit::createTupleUnpack(value).vec()) members.push_back(cast(member));
  return graph.insertNode(graph.createTuple(members, tuple->name() ? tuple : nullptr))->output();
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
