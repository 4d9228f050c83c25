#include "emit/serialise.hpp"

#include <map>
#include <ranges>

namespace kiln::onnx {
namespace {

void add_constant(const NameTable::Entry& constant, proto::GraphProto& target) {
  auto& node = *target.add_node();
  node.set_op_type("Constant");
  node.add_output(constant.name);
  auto& attribute = *node.add_attribute();
  attribute.set_name("value");
  attribute.set_type(proto::AttributeProto::TENSOR);
  *attribute.mutable_t() = tensor_proto(constant.value);
}

void add_body(const ModelGraph& graph, const Body& body, proto::GraphProto& target);

void add_computation(const ModelGraph& graph, const Node& node, proto::GraphProto& target) {
  auto& added = *target.add_node() = node_proto(node.op, node.domain, node.attributes);
  if (!node.name.empty()) added.set_name(node.name);
  for (const auto& input : node.inputs) added.add_input(graph.name_of(input));
  for (const auto& output : node.outputs) added.add_output(output.facts().name);
  for (const auto& body : node.bodies) {
    auto& attribute = *added.add_attribute();
    attribute.set_name(body.name);
    attribute.set_type(proto::AttributeProto::GRAPH);
    add_body(graph, body, *attribute.mutable_g());
  }
}

void add_body(const ModelGraph& graph, const Body& body, proto::GraphProto& target) {
  target.set_name(body.name);
  for (const auto& input : body.inputs) {
    const auto& facts = input.facts();
    *target.add_input() = value_info(facts.name, &body == &graph.main() ? facts : without_symbols(facts));
  }
  for (const auto& output : body.outputs) *target.add_output() = value_info(output.facts().name, output.facts());

  std::map<std::string_view, const Value::Facts*> declared;
  for (const auto& node : body.nodes) {
    add_computation(graph, node, target);
    for (const auto& value : node.declared) {
      if (graph.is_read(value.facts().name)) declared[value.facts().name] = &value.facts();
    }
  }
  for (const auto* facts : declared | std::views::values) *target.add_value_info() = value_info(facts->name, *facts);
}

}  // namespace

proto::ModelProto without_weights(const ModelGraph& graph) {
  auto model = model_proto(graph.opset());
  for (const auto& [domain, version] : graph.custom_opsets()) {
    auto& imported = *model.add_opset_import();
    imported.set_domain(domain);
    imported.set_version(version);
  }
  for (const auto& constant : graph.names().inline_constants()) add_constant(constant, *model.mutable_graph());
  add_body(graph, graph.main(), *model.mutable_graph());
  return model;
}

}  // namespace kiln::onnx
