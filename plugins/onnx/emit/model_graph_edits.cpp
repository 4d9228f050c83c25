// The edits of a model's graph, each of which keeps its index true.
#include <algorithm>
#include <format>

#include <kiln/support/error.hpp>

#include "emit/graph_builder.hpp"
#include "emit/model_graph.hpp"

namespace kiln::onnx {
namespace {

/// The exporter's own symbols say only that it could not tell a size, so they may stand for any.
bool may_be_equal(const Dim& a, const Dim& b) {
  const auto is_open = [](const Dim& dim) { return !dim.size && (dim.symbol.empty() || dim.is_computed()); };
  return is_open(a) || is_open(b) || (a.size || b.size ? a.size == b.size : a.symbol == b.symbol);
}

void require_same_kind(const Value& value, const Value& replacement) {
  if (!replacement.exists()) throw Unsupported("it gives no replacement for a value that is read");
  const auto& [before, after] = std::tie(value.facts(), replacement.facts());
  const bool fits = !before.shape || !after.shape || std::ranges::equal(*before.shape, *after.shape, may_be_equal);
  if (!fits || before.type != after.type || before.is_sequence != after.is_sequence)
    throw Unsupported(std::format("it replaces a value of {} by one of {}", describe(value), describe(replacement)));
}

/// A reader goes on knowing what it knew of its operand's sizes, which later patterns may compare.
Value in_place_of(const Value& operand, const Value& replacement) {
  auto facts = replacement.facts();
  if (facts.name.empty() || !operand.facts().shape) return replacement;
  facts.shape = operand.shape();
  return Value(std::move(facts));
}

}  // namespace

Values ModelGraph::build_before(const Node& node, const std::function<Values()>& build) {
  return build_at(node, place_of(node).position, build);
}

Values ModelGraph::build_after(const Node& node, const std::function<Values()>& build) {
  return build_at(node, std::next(place_of(node).position), build);
}

Values ModelGraph::build_at(const Node& node, Position before, const std::function<Values()>& build) {
  const auto builder = GraphBuilder::create(opset_, names_, this);
  builder->set_origin({node.origin.layer, node.origin.locate, editor_});
  Body part;
  try {
    part = builder->finish_part(build());
  } catch (const Undecided&) {
    throw Unsupported("it calls `decide` on what only the run knows, which only a lowering may do");
  }
  for (auto& added : part.nodes) insert(place_of(node), before, std::move(added));
  return part.outputs;
}

const Node& ModelGraph::insert_before(const Node& node, Node added) {
  if (added.outputs.empty()) throw Unsupported(std::format("it adds a `{}` that has no output", added.op));
  for (std::size_t i = 0; i < added.outputs.size(); ++i) {
    const auto& wanted = added.outputs[i].facts().name;
    const auto name = names_.unique(wanted.empty() ? "/" + added.op : wanted);
    added.outputs[i] = computed_as(name, added.outputs[i].facts());
    if (i < added.declared.size()) added.declared[i] = computed_as(name, added.declared[i].facts());
  }
  added.origin.rewrite = editor_;
  return insert(place_of(node), place_of(node).position, std::move(added));
}

const Node& ModelGraph::insert(const Place& neighbour, Position before, Node node) {
  const auto position = neighbour.body->nodes.insert(before, std::move(node));
  index({neighbour.body, neighbour.owner, position});
  rank_among_neighbours(*neighbour.body, position);
  require_operands(*position);
  return *position;
}

void ModelGraph::update(const Node& node, const std::function<void(Node&)>& change) {
  Node& own = *place_of(node).position;
  const auto outputs = own.outputs;
  unlink(own);
  change(own);
  if (!std::ranges::equal(outputs, own.outputs, &Value::is))
    throw Unsupported(std::format("it changes the outputs of {}, which `update` must keep", describe(own)));
  link(own);
  require_operands(own);
}

void ModelGraph::replace(const Value& value, const Value& replacement) {
  const auto* definition = definition_of(value);
  require_same_kind(definition ? definition->value : value, replacement);
  if (is_output(value)) {
    update(*definition->node, [&](Node& port) {
      port = {.op = "Identity", .inputs = {replacement}, .outputs = port.outputs, .origin = port.origin};
    });
    return;
  }
  const auto old_name = name_of(value);
  const auto new_name = names_.name_for(replacement);
  if (old_name == new_name) return;
  for (const Node* reader : readers(value)) {
    if (!can_read(*reader, replacement)) continue;
    const auto& place = place_of(*reader);
    for (auto& input : place.position->inputs) {
      if (name_of(input) == old_name) input = in_place_of(input, replacement);
    }
    forget_reader(old_name, *reader);
    readers_[new_name].emplace(place.serial, &*place.position);
  }
  if (!definition || !definition_of(replacement)) return;
  successors_[old_name] = {new_name, editor_};
  successors_.erase(new_name);  // Two values that replace each other in turn must not make a circle.
}

void ModelGraph::set_weight(const Value& weight, const Value& other) {
  const auto name = name_of(weight);
  if (name.empty() || !NameTable::is_initializer(weight) || !NameTable::is_initializer(other) ||
      !name_of(other).empty())
    throw Unsupported("`set_weight` takes one of the graph's weights, and a new one that has a name");
  // The inputs change last, since `weight` may be one of them.
  std::vector<Value*> uses;
  for (const Node* reader : readers(weight)) {
    for (auto& input : place_of(*reader).position->inputs) {
      if (name_of(input) == name) uses.push_back(&input);
    }
  }
  names_.hand_over(weight, other);
  for (Value* use : uses) *use = other;
}

void ModelGraph::remove_if_unused(const Node& node) {
  Values pending{place_of(node).position->outputs.front()};
  while (!pending.empty()) {
    const Node* next = producer(pending.back());
    pending.pop_back();
    if (!next || is_used(*next)) continue;
    std::ranges::copy(next->inputs, std::back_inserter(pending));
    erase(*next);
  }
}

void ModelGraph::remove_unused() {
  sweep(main_);
  names_.keep_only([&](const std::string& name) { return is_read(name); });
}

void ModelGraph::erase(const Node& node) {
  unlink(node);
  const auto place = places_.extract(&node).mapped();
  place.body->nodes.erase(place.position);
}

/// From the end, so that every reader of a node is settled before it.
void ModelGraph::sweep(Body& body) {
  for (auto after = body.nodes.end(); after != body.nodes.begin();) {
    Node& node = *std::prev(after);
    if (!is_used(node)) {
      erase(node);
      continue;
    }
    for (auto& inner : node.bodies) sweep(inner);
    --after;
  }
}

void ModelGraph::edit(const std::string& name, const std::function<void(Graph&)>& change) {
  editor_ = name;
  try {
    change(*this);
    remove_unused();
  } catch (const std::exception& error) {
    throw Error(std::format("the rewrite `{}` failed: {}", name, error.what()), {}, status_of(error));
  } catch (...) {
    throw Error(std::format("the rewrite `{}` failed: it threw something that is no std::exception", name));
  }
}

}  // namespace kiln::onnx
