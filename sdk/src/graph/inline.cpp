#include <algorithm>
#include <map>

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/inline_fork_wait.h>

#include <kiln/support/tensors.hpp>

#include "graph/passes.hpp"

namespace kiln::graph {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

/// LibTorch's inliner goes by type, so it can neither tell which layer a node came from nor see through an interface.
class Inliner {
 public:
  Inliner(const jit::Module& root, Graph& graph, CallSubstitute substitute)
      : root_(root), graph_(graph), substitute_(std::move(substitute)) {
    for (const auto& [name, tensor] : root.named_parameters()) weight_names_.emplace(identity_of(tensor), name);
    for (const auto& [name, tensor] : root.named_buffers()) weight_names_.emplace(identity_of(tensor), name);
  }

  /// Inserts a function's body at the insertion point.
  Value* splice(jit::Function& function, at::ArrayRef<Value*> inputs, const std::string& layer) {
    auto body = jit::toGraphFunction(function).graph();
    if (std::ranges::count(nodes(*body), prim::fork, &Node::kind) > 0) {
      body = body->copy();
      jit::InlineForkWait(body);
    }
    Node* end = graph_.insertPoint();
    Node* before = end->prev();
    // Expanding may replace the node that gives the result, so a placeholder follows the replacement.
    Node* result = graph_.insertNode(graph_.create(prim::TupleConstruct, jit::insertGraph(graph_, *body, inputs)));
    expand(before->next(), result, layer);
    Value* value = result->input();
    result->destroy();
    return value;
  }

  /// Calls a layer as Python does, through the hooks of its `forward`.
  Value* splice_hooked(Value* self, std::vector<Value*> inputs, const std::string& layer) {
    const auto type = attribute_of(root_, layer).toObjectRef().type();
    const auto as_tuple = [&] { return graph_.insertNode(graph_.createTuple(inputs))->output(); };
    for (jit::Function* hook : type->getForwardPreHooks()) {
      Value* changed = splice(*hook, {self, as_tuple()}, layer);
      if (changed->mustBeNone()) continue;
      const bool is_tuple = changed->type()->cast<c10::TupleType>() != nullptr;
      inputs = is_tuple ? jit::createTupleUnpack(changed).vec() : std::vector{changed};
    }
    auto with_self = inputs;
    with_self.insert(with_self.begin(), self);
    Value* output = splice(type->getMethod("forward"), with_self, layer);
    for (jit::Function* hook : type->getForwardHooks()) {
      Value* changed = splice(*hook, {self, as_tuple(), output}, layer);
      if (!changed->mustBeNone()) output = changed;
    }
    return output;
  }

 private:
  void expand(Node* first, Node* end, const std::string& layer) {
    const auto scope = layer_scope(layer);
    for (Node* node = first; node != end;) {
      Node* next = node->next();
      node->setScope(scope);
      for (Block* block : node->blocks()) expand(*block->nodes().begin(), block->return_node(), layer);
      if (Value* replacement = replacement_for(node, layer)) {
        node->output()->replaceAllUsesWith(replacement);
        node->destroy();
      }
      node = next;
    }
  }

  Value* replacement_for(Node* node, const std::string& layer) {
    const Beside beside(node);
    if (node->kind() == prim::CallFunction) {
      jit::Function* function = node->input(0)->type()->expectRef<c10::FunctionType>().function();
      return function->isGraphFunction() ? splice(*function, node->inputs().slice(1), layer) : nullptr;
    }
    if (node->kind() == prim::CallMethod) {
      const auto callee = attribute_name(node->input(0));
      if (Value* other = callee && substitute_ ? substitute_(node, *callee) : nullptr) return other;
      const auto object = callee ? attribute_of(root_, *callee) : c10::IValue();
      if (!object.isModule()) return nullptr;
      const auto type = object.toObjectRef().type();
      node->input(0)->setType(type);
      return splice(type->getMethod(node->s(c10::attr::name)), node->inputs(), *callee);
    }
    return node->kind() == prim::GetAttr ? weights_behind(node->output()) : nullptr;
  }

  /// A recurrent layer reads its weights through a list that aliases them. Reading them by name lets records apply.
  Value* weights_behind(Value* value) {
    const auto name = attribute_name(value);
    const auto list = name && value->type()->cast<c10::ListType>() ? attribute_of(root_, *name) : c10::IValue();
    if (!list.isList() || list.toListRef().empty()) return nullptr;
    const auto is_weight = [&](const c10::IValue& item) {
      return item.isTensor() && weight_names_.contains(identity_of(item.toTensor()));
    };
    if (!std::ranges::all_of(list.toListRef(), is_weight)) return nullptr;
    std::vector<Value*> weights;
    for (const auto& item : list.toListRef()) {
      weights.push_back(insert_attribute(graph_, weight_names_.at(identity_of(item.toTensor()))));
    }
    return graph_.insertNode(graph_.createList(value->type()->containedType(0), weights))->output();
  }

  const jit::Module& root_;
  Graph& graph_;
  CallSubstitute substitute_;
  std::map<TensorIdentity, std::string> weight_names_;
};

}  // namespace

c10::IValue attribute_of(const jit::Module& root, const std::string& name) {
  c10::IValue value = root._ivalue();
  for (const auto& part : split(name, '.')) {
    const auto slot = value.isObject() ? value.toObjectRef().type()->findAttributeSlot(part) : std::nullopt;
    if (!slot) return {};
    value = value.toObjectRef().getSlot(*slot);
  }
  return value;
}

Method inline_method(const jit::Module& root, const std::string& layer, const std::string& name,
                     const CallSubstitute& substitute) {
  const auto type = attribute_of(root, layer).toObjectRef().type();
  jit::Function& function = type->getMethod(name);
  const auto& declared = function.getSchema().arguments();
  Method method{std::make_shared<Graph>(), {declared.begin() + 1, declared.end()}};

  Graph& graph = *method.graph;
  graph.addInput("self")->setType(root.type());
  Value* self = insert_attribute(graph, layer, type);
  std::vector<Value*> inputs;
  for (const auto& argument : method.arguments)
    inputs.push_back(graph.addInput(argument.name())->setType(argument.type()));

  Inliner inliner(root, graph, substitute);
  if (name == "forward") {
    graph.registerOutput(inliner.splice_hooked(self, inputs, layer));
  } else {
    inputs.insert(inputs.begin(), self);
    graph.registerOutput(inliner.splice(function, inputs, layer));
  }
  return method;
}

}  // namespace kiln::graph
