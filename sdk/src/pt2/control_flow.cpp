// Higher-order operators and size arithmetic, as TorchScript's own If, Loop and scalar operators.
#include <algorithm>
#include <format>
#include <limits>

#include <kiln/graph/autocast.hpp>
#include <kiln/support/error.hpp>

#include "pt2/importer.hpp"

namespace kiln::pt2 {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;
using graph::Graph;
using graph::insert;
using graph::Node;

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values insert_if(Graph& graph, Value* condition, const std::function<Values(bool)>& branch) {
  Node* node = graph.insertNode(graph.create(prim::If, {insert_truth(graph, condition)}, 0));
  for (const bool taken : {true, false}) {
    graph::Block* block = node->addBlock();
    const jit::WithInsertPoint inside(block);
    for (Value* result : branch(taken)) block->registerOutput(result);
  }
  for (const Value* result : node->blocks()[0]->outputs()) node->addOutput()->setType(result->type());
  return node->outputs().vec();
}

/// `body` takes the index and the carried values, and returns whether to go on and their next values.
Values insert_loop(Graph& graph, Value* trips, Value* start, const Values& carried,
                   const std::function<Values(Value*, const Values&)>& body) {
  Node* node = graph.insertNode(graph.create(prim::Loop, joined({trips, start}, carried), 0));
  graph::Block* block = node->addBlock();
  Value* index = block->addInput()->setType(c10::IntType::get());
  for (const Value* value : carried) {
    block->addInput()->setType(value->type());
    node->addOutput()->setType(value->type());
  }
  const jit::WithInsertPoint inside(block);
  for (Value* result : body(index, block->inputs().slice(1).vec())) block->registerOutput(result);
  return node->outputs().vec();
}

Values insert_while(Importer& importer, const json& test, const json& body, const Values& carried,
                    const Values& fixed) {
  Graph& graph = importer.graph();
  const auto goes_on = [&](const Values& state) {
    return insert_truth(graph, importer.inline_subgraph(test, joined(state, fixed)).at(0));
  };
  Value* unbounded = graph.insertConstant(std::numeric_limits<std::int64_t>::max());
  return insert_loop(graph, unbounded, goes_on(carried), carried, [&](Value* /*index*/, const Values& state) {
    const auto next = importer.inline_subgraph(body, joined(state, fixed));
    return joined({goes_on(next)}, next);
  });
}

/// A map is a scan that carries nothing.
Values insert_scan(Importer& importer, const json& body, const Values& carried, const Values& sequences,
                   const Values& fixed) {
  Graph& graph = importer.graph();
  const auto count = body.at("as_graph").at("graph").at("outputs").size();
  if (count < carried.size()) throw Error("a `scan` returns fewer values than it carries");
  Values lists(count - carried.size());
  for (Value*& list : lists) list = graph.insertNode(graph.createList(c10::TensorType::get(), {}))->output();
  Value* always = graph.insertConstant(true);
  Value* length = insert(graph, "aten::size", {sequences.at(0), 0});
  auto results = insert_loop(graph, length, always, carried, [&](Value* index, Values inputs) {
    for (Value* sequence : sequences) inputs.push_back(insert(graph, "aten::select", {sequence, 0, index}));
    auto outputs = importer.inline_subgraph(body, joined(inputs, fixed));
    for (std::size_t i = 0; i < lists.size(); ++i)
      insert(graph, "aten::append", {lists[i], outputs[carried.size() + i]});
    outputs.resize(carried.size());
    return joined({always}, outputs);
  });
  for (Value* list : lists) results.push_back(insert(graph, "aten::stack", {list}));
  return results;
}

void apply_autocast(Node* first, const Node* end, std::optional<at::ScalarType> reduced) {
  std::vector<Node*> region;
  for (Node* node = first; node != end; node = node->next()) region.push_back(node);
  for (Node* node : region) {
    for (graph::Block* block : node->blocks()) apply_autocast(*block->nodes().begin(), block->return_node(), reduced);
    if (!node->kind().is_aten() || graph::has_chosen_precision(node)) continue;  // The innermost region decides.
    if (reduced) graph::compute_in(node, graph::autocast_precision(node), *reduced);
    graph::mark_chosen_precision(node);
  }
}

/// Autocast for one kind of device leaves the tensors of another alone.
bool computes_on(const json& subgraph, const json& device) {
  return std::ranges::any_of(subgraph.at("as_graph").at("graph").at("tensor_values"),
                             [&](const json& meta) { return meta.at("device").at("type") == device; });
}

}  // namespace

Value* insert_truth(Graph& graph, Value* value) {
  if (value->type()->kind() == c10::TypeKind::BoolType) return value;
  const bool is_number = value->type()->kind() == c10::TypeKind::NumberType;
  return insert(graph, "aten::Bool", {is_number ? insert(graph, "aten::Float", {value}) : value});
}

void insert_assertion(Graph& graph, Value* condition, const std::string& message) {
  insert_if(graph, condition, [&](bool holds) {
    if (!holds)
      graph.insertNode(graph.create(prim::RaiseException,
                                    {graph.insertConstant(message), graph.insertConstant("builtins.RuntimeError")}, 0));
    return Values{};
  });
}

Value* insert_size_operator(Graph& graph, const std::string& operation, const Values& operands) {
  static const std::map<std::string, std::string> renamed{
      {"mod", "aten::remainder"},     {"truediv", "aten::div"}, {"and", "aten::__and__"},
      {"or", "aten::__or__"},         {"xor", "aten::__xor__"}, {"lshift", "aten::__lshift__"},
      {"rshift", "aten::__rshift__"}, {"not", "aten::__not__"}, {"trunc", "aten::Int"},
      {"int", "aten::Int"},           {"float", "aten::Float"}, {"max", "prim::max"},
      {"min", "prim::min"},           {"abs", "prim::abs"}};
  if (operation == "pos") return operands.at(0);
  if (operation == "ite")
    return insert_if(graph, operands.at(0), [&](bool taken) { return Values{operands.at(taken ? 1 : 2)}; }).front();
  const auto name = renamed.contains(operation) ? renamed.at(operation) : "aten::" + operation;
  return graph.insert(c10::Symbol::fromQualString(name),
                      std::vector<jit::NamedValue>(operands.begin(), operands.end()));
}

Values insert_higher_order(Importer& importer, const std::string& name, const json& node) {
  const json& inputs = node.at("inputs");
  const auto argument = [&](std::size_t index) -> const json& { return inputs.at(index).at("arg"); };
  const auto list = [&](std::size_t index) { return importer.items(argument(index)); };
  const auto call_with_rest = [&](std::size_t index) {
    Values operands;
    for (std::size_t i = index + 1; i < inputs.size(); ++i) operands.push_back(importer.value(argument(i)));
    return importer.inline_subgraph(argument(index), operands);
  };
  Graph& graph = importer.graph();

  if (name == "cond") {
    const auto operands = list(3);
    return insert_if(graph, importer.value(argument(0)),
                     [&](bool taken) { return importer.inline_subgraph(argument(taken ? 1 : 2), operands); });
  }
  if (name == "while_loop") return insert_while(importer, argument(0), argument(1), list(2), list(3));
  if (name == "map_impl") return insert_scan(importer, argument(0), {}, list(1), list(2));
  if (name == "scan") return insert_scan(importer, argument(0), list(1), list(2), list(3));
  if (name == "wrap_with_set_grad_enabled") return call_with_rest(1);
  if (name == "wrap_with_autocast") {
    if (!computes_on(argument(4), content_of(argument(0)))) return call_with_rest(4);
    const auto dtype = literal_value(argument(1)).value();
    const auto by_default = content_of(argument(0)) == "cpu" ? at::kBFloat16 : at::kHalf;
    const auto reduced = dtype.isNone() ? by_default : dtype.toScalarType();
    Node* before = graph.insertPoint()->prev();
    auto results = call_with_rest(4);
    apply_autocast(before->next(), graph.insertPoint(),
                   content_of(argument(2)) == true ? std::optional(reduced) : std::nullopt);
    return results;
  }
  throw Error(std::format("it uses the higher-order operator `{}`, which TorchScript has no form for", name),
              "export the program after `run_decompositions()`, or trace the model instead");
}

}  // namespace kiln::pt2
