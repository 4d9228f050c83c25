// A model's graph: its index, and the questions that it answers. The edits are in model_graph_edits.cpp.
#include "emit/model_graph.hpp"

#include <algorithm>
#include <format>
#include <ranges>

#include <kiln/support/error.hpp>

namespace kiln::onnx {
namespace {

constexpr std::uint64_t rank_spacing = std::uint64_t{1} << 28;

void add_nodes(const Body& body, std::vector<const Node*>& nodes) {
  for (const auto& node : body.nodes) {
    for (const auto& inner : node.bodies) add_nodes(inner, nodes);
    nodes.push_back(&node);
  }
}

}  // namespace

ModelGraph::ModelGraph(std::int64_t opset, std::map<std::string, std::int64_t> custom_opsets, NameTable names,
                       Body main)
    : opset_(opset), custom_opsets_(std::move(custom_opsets)), names_(std::move(names)), main_(std::move(main)) {
  index(main_, nullptr);
}

ModelGraph::ModelGraph(const ModelGraph& other)
    : ModelGraph(other.opset_, other.custom_opsets_, other.names_, other.main_) {
  successors_ = other.successors_;
}

std::vector<const Node*> ModelGraph::nodes() const {
  std::vector<const Node*> all;
  add_nodes(main_, all);
  return all;
}

Values ModelGraph::weights() const {
  Values all;
  for (const auto& entry : names_.initializers()) all.push_back(entry.value);
  return all;
}

const Node* ModelGraph::producer(const Value& value) const {
  const auto* definition = definition_of(value);
  return definition ? definition->node : nullptr;
}

std::vector<const Node*> ModelGraph::readers(const Value& value) const {
  const auto found = readers_.find(name_of(value));
  if (found == readers_.end()) return {};
  const auto all = found->second | std::views::values;
  return {all.begin(), all.end()};
}

bool ModelGraph::can_read(const Node& node, const Value& value) const {
  if (!value.exists() || value.facts().name.empty()) return true;
  const auto* definition = definition_of(value);
  if (!definition) return false;
  const Node* reader = &node;
  while (reader && place_of(*reader).body != definition->body) reader = owner(*reader);
  return reader && (!definition->node || place_of(*definition->node).rank < place_of(*reader).rank);
}

std::map<std::string, std::int64_t> ModelGraph::operators() const {
  std::map<std::string, std::int64_t> counts;
  for (const Node* node : nodes()) ++counts[child_name(node->domain, node->op)];
  if (const auto constants = names_.inline_constants(); !constants.empty()) counts["Constant"] += std::ssize(constants);
  return counts;
}

std::optional<ModelGraph::Successor> ModelGraph::successor_of(const std::string& name) const {
  Successor latest{name};
  while (!definitions_.contains(latest.name) && successors_.contains(latest.name)) latest = successors_.at(latest.name);
  const auto found = definitions_.find(latest.name);
  if (found == definitions_.end() || !found->second.node || !is_read(latest.name)) return std::nullopt;
  latest.is_in_main = found->second.body == &main_;
  return latest;
}

const ModelGraph::Place& ModelGraph::place_of(const Node& node) const {
  const auto found = places_.find(&node);
  if (found == places_.end()) throw Unsupported("it uses a node that is not in this graph, such as a copy of one");
  return found->second;
}

const ModelGraph::Definition* ModelGraph::definition_of(const Value& value) const {
  const auto found = value.exists() ? definitions_.find(value.facts().name) : definitions_.end();
  return found == definitions_.end() ? nullptr : &found->second;
}

bool ModelGraph::is_used(const Node& node) const {
  return std::ranges::any_of(node.outputs, [&](const Value& x) { return is_read(x.facts().name) || is_output(x); });
}

void ModelGraph::require_operands(const Node& node) const {
  for (const auto& input : node.inputs) {
    if (!can_read(node, input))
      throw Unsupported(
          std::format("a `{}` would read `{}`, which is not computed before it", node.op, name_of(input)));
  }
  for (const auto& body : node.bodies) {
    for (const auto& inner : body.nodes) require_operands(inner);
  }
}

void ModelGraph::index(Body& body, const Node* owner) {
  for (const auto& input : body.inputs) define({&body, nullptr, input});
  for (const auto& output : body.outputs) outputs_.insert(output.facts().name);
  std::uint64_t rank = 0;
  for (auto position = body.nodes.begin(); position != body.nodes.end(); ++position)
    index({&body, owner, position, rank += rank_spacing});
}

void ModelGraph::index(Place place) {
  place.serial = next_serial_++;
  places_.emplace(&*place.position, place);
  link(*place.position);
}

/// Where the gap is used up, the next nodes are spread out too, until they have more room than their number squared.
/// That takes logarithmic time on average, even if every node is added at one place.
void ModelGraph::rank_among_neighbours(Body& body, Position position) {
  auto rank = position == body.nodes.begin() ? 0 : place_of(*std::prev(position)).rank;
  auto limit = std::next(position);
  std::uint64_t gaps = 2;
  const auto room = [&] { return limit == body.nodes.end() ? gaps * rank_spacing : place_of(*limit).rank - rank; };
  for (; room() <= gaps * gaps; ++limit) ++gaps;
  for (const auto step = room() / gaps; position != limit; ++position) places_.at(&*position).rank = rank += step;
}

void ModelGraph::link(Node& node) {
  const auto& place = place_of(node);
  if (!node.domain.empty()) custom_opsets_.emplace(node.domain, 1);
  for (const auto& input : node.inputs) {
    if (input.exists()) readers_[names_.name_for(input)].emplace(place.serial, &node);
  }
  for (const auto& output : node.outputs) define({place.body, &node, output});
  for (auto& body : node.bodies) index(body, &node);
}

void ModelGraph::unlink(const Node& node) {
  for (const auto& input : node.inputs) forget_reader(name_of(input), node);
  for (const auto& output : node.outputs) definitions_.erase(output.facts().name);
  for (const auto& body : node.bodies) {
    for (const auto& input : body.inputs) definitions_.erase(input.facts().name);
    for (const auto& output : body.outputs) outputs_.erase(output.facts().name);
    for (const auto& inner : body.nodes) {
      unlink(inner);
      places_.erase(&inner);
    }
  }
}

void ModelGraph::define(const Definition& definition) {
  const auto& name = definition.value.facts().name;
  if (!definitions_.emplace(name, definition).second) throw Error(std::format("two values would be named `{}`", name));
}

void ModelGraph::forget_reader(const std::string& name, const Node& reader) {
  const auto found = readers_.find(name);
  if (found == readers_.end()) return;
  found->second.erase(place_of(reader).serial);
  if (found->second.empty()) readers_.erase(found);
}

}  // namespace kiln::onnx
