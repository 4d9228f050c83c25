#include "graph/passes.hpp"

#include <algorithm>
#include <format>
#include <map>

#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <kiln/support/error.hpp>

namespace kiln::graph {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

/// The tensor that a value is a view of.
const Value* base_of(const Value* value) {
  while (const auto* schema = value->node()->maybeSchema()) {
    if (schema->returns().empty() || !schema->returns().front().alias_info() || value->node()->inputs().empty()) break;
    value = value->node()->input(0);
  }
  return value;
}

/// `_assert_async` has no result, so LibTorch takes it for dead code. It keeps a branch that raises.
void spell_out_assertions(Graph& graph) {
  for (Node* node : nodes(graph)) {
    if (aten_name(node) != "_assert_async") continue;
    {
      const Beside beside(node);
      Value* message = argument(node, "assert_msg");
      if (!message) message = graph.insertConstant("an assertion of the model fails");
      Value* kind = graph.insertConstant("builtins.RuntimeError");
      Node* branch = graph.insertNode(graph.create(prim::If, {insert(graph, "aten::Bool", {node->input(0)})}, 0));
      branch->addBlock();
      branch->addBlock()->appendNode(graph.create(prim::RaiseException, {message, kind}, 0));
    }
    node->destroy();
  }
}

/// LibTorch's pass starts with an alias analysis, which is slow and grows faster than the graph. Most have no need.
void drop_dead_code(Graph& graph) {
  bool has_unused_result = false;
  const auto all = nodes(graph);
  for (Node* node : all | std::views::reverse) {
    if (std::ranges::all_of(node->outputs(), &Value::hasUses)) continue;
    if (node->kind() == prim::Constant || node->kind() == prim::GetAttr) {
      node->destroy();
    } else {
      has_unused_result = true;
    }
  }
  if (has_unused_result) jit::EliminateDeadCode(graph.shared_from_this());
}

}  // namespace

Value* insert_value(Graph& graph, const c10::IValue& value, const c10::TypePtr& type) {
  Value* constant = graph.insertConstant(value);
  const bool is_plain = constant->type()->isSubtypeOf(*type) && !type->isUnionType();
  return is_plain || value.isNone() ? constant->setType(is_plain ? constant->type() : type)
                                    : graph.insertUncheckedCast(constant, type);
}

void localise_ties(Graph& graph, const std::vector<Names>& ties) {
  std::map<std::string, const Names*> tie_of;
  for (const auto& tie : ties) {
    for (const auto& name : tie) tie_of[name] = &tie;
  }
  if (ties.size() == tie_of.size()) return;
  for (Node* node : nodes(graph)) {
    for (std::size_t i = 0; i < node->inputs().size(); ++i) {
      const auto name = attribute_name(node->input(i));
      if (!name || !tie_of.contains(*name)) continue;
      const auto layer = layer_of(node);
      const auto is_local = [&](const std::string& alias) { return is_within(alias, layer); };
      const auto local = std::ranges::find_if(*tie_of[*name], is_local);
      if (is_local(*name) || local == tie_of[*name]->end()) continue;
      const Beside beside(node);
      node->replaceInput(i, insert_attribute(graph, *local));
    }
  }
}

void simplify(Graph& graph) {
  spell_out_assertions(graph);
  auto shared = graph.shared_from_this();
  // Folding tensors too would run factories, and so bake their device in.
  jit::ConstantPropagationImmutableTypes(shared);
  drop_dead_code(graph);
}

bool fold_attributes(Graph& graph, const jit::Module& root, std::optional<bool> training) {
  bool has_folded = false;
  std::set<std::string> assigned;
  for (Node* node : nodes(graph)) {
    if (node->kind() == prim::SetAttr) assigned.insert(node->s(c10::attr::name));
  }
  for (Node* node : nodes(graph)) {
    if (node->kind() != prim::GetAttr || assigned.contains(node->s(c10::attr::name))) continue;
    const auto name = attribute_name(node->output());
    const auto& type = node->output()->type();
    if (!name || type->is_module() || type->cast<c10::TensorType>()) continue;
    const auto owner = attribute_of(root, parent_name(*name));
    const auto leaf = leaf_name(*name);
    if (!owner.isModule() || !owner.toObjectRef().type()->hasAttribute(leaf)) continue;
    const auto value = training && leaf == "training" ? *training : owner.toObjectRef().getAttr(leaf);
    if (!value.isBool() && !value.isInt() && !value.isDouble() && !value.isString() && !value.isNone()) continue;
    // An optional keeps its declared type, on which the code around it was compiled.
    if (*value.type() != *type) continue;
    const Beside beside(node);
    node->output()->replaceAllUsesWith(graph.insertConstant(value));
    has_folded = true;
  }
  return has_folded;
}

void reroot(Graph& graph, const std::string& layer) {
  if (layer.empty()) return;
  drop_dead_code(graph);
  std::vector<Value*> selves;
  for (Node* node : nodes(graph)) {
    const auto owner = layer_of(node);
    node->setScope(layer_scope(is_within(owner, layer) ? relative_name(owner, layer) : ""));
    const auto name = attribute_read_by(node);
    if (name == layer) selves.push_back(node->output());
    if (name && !is_within(*name, layer) && !is_within(layer, *name)) {
      throw Error(std::format("layer `{}` cannot stand alone: it reads `{}`, which is outside it", layer, *name),
                  "capture that layer as a model of its own");
    }
  }
  Value* self = graph.insertInput(0)->setType(selves.empty() ? graph.inputs()[1]->type() : selves.front()->type());
  for (Value* value : selves) value->replaceAllUsesWith(self);
  drop_dead_code(graph);
  graph.eraseInput(1);
  self->setDebugName("self");
}

std::set<std::string> written_attributes(Graph& graph) {
  std::set<std::string> written;
  for (const Node* node : nodes(graph)) {
    const auto* schema = node->kind().is_prim() ? nullptr : node->maybeSchema();
    for (std::size_t i = 0; schema && i < std::min(schema->arguments().size(), node->inputs().size()); ++i) {
      const auto* alias = schema->arguments()[i].alias_info();
      if (!alias || !alias->isWrite()) continue;
      if (const auto name = attribute_name(base_of(node->input(i)))) written.insert(*name);
    }
  }
  return written;
}

}  // namespace kiln::graph
