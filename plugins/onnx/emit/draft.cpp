#include "emit/draft.hpp"

#include <algorithm>
#include <functional>
#include <ranges>

#include <onnx/checker.h>

#include <kiln/support/error.hpp>
#include <kiln/support/text.hpp>

#include "emit/passes.hpp"
#include "emit/proto.hpp"

namespace kiln::onnx {
namespace {

/// Drops the nodes and types that no output needs. Names are unique across subgraphs, so one set serves them all.
void sweep(proto::GraphProto& graph, std::set<std::string>& live) {
  for (const auto& output : graph.output()) live.insert(output.name());
  const auto is_live = [&](const proto::NodeProto& node) {
    return std::ranges::any_of(node.output(), [&](const auto& name) { return live.contains(name); });
  };
  for (int i = graph.node_size(); i-- > 0;) {
    auto& node = *graph.mutable_node(i);
    if (!is_live(node)) continue;
    live.insert(node.input().begin(), node.input().end());
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) sweep(*attribute.mutable_g(), live);
    }
  }
  google::protobuf::erase_if(*graph.mutable_node(), std::not_fn(is_live));
  google::protobuf::erase_if(*graph.mutable_value_info(),
                             [&](const auto& info) { return !live.contains(info.name()); });
}

}  // namespace

Draft::Draft(proto::ModelProto model, std::vector<std::pair<std::string, Value>> initializers,
             const std::map<std::string, std::string>& exact_forms)
    : initializers_(std::move(initializers)) {
  auto& graph = *model.mutable_graph();
  choose_gates(graph, exact_forms);
  std::set<std::string> live;
  sweep(graph, live);
  std::erase_if(initializers_, [&](const auto& named) { return !live.contains(named.first); });

  std::set<std::string> matrices;
  for (const auto& [name, value] : initializers_) {
    if (value.rank() == 2) matrices.insert(name);
  }
  transposed_ = absorb_transposes(graph, matrices);
  model_ = std::make_shared<const proto::ModelProto>(std::move(model));
}

Value Draft::as_stored(const std::string& name, const Value& initializer) const {
  auto shape = initializer.shape();
  if (transposed_.contains(name)) std::ranges::reverse(shape);
  return Value({.type = initializer.type(), .shape = shape});
}

void Draft::check() const {
  auto model = *model_;
  // As inputs, the weights need not be copied.
  for (const auto& [name, value] : initializers_)
    *model.mutable_graph()->add_input() = value_info(name, as_stored(name, value).facts());
  try {
    proto::checker::check_model(model);
  } catch (const std::exception& error) {
    throw Error(std::string("the ONNX checker rejects the exported graph: ") + error.what());
  }
}

std::set<std::string> Draft::computed() const {
  std::set<std::string> names;
  for (const auto& info : model_->graph().value_info()) names.insert(info.name());
  return names;
}

Draft Draft::exposing(const std::vector<std::string>& names) const {
  auto model = *model_;
  for (const auto& name : names) model.mutable_graph()->add_output()->set_name(name);
  auto exposed = *this;
  exposed.model_ = std::make_shared<const proto::ModelProto>(std::move(model));
  return exposed;
}

std::map<std::string, std::int64_t> Draft::operators() const { return count_operators(model_->graph()); }

std::vector<std::string> Draft::listing() const {
  Names lines;
  for (const auto& node : model_->graph().node()) {
    lines.push_back(join({node.output().begin(), node.output().end()}, ", ") + " = " + node.op_type() + "(" +
                    join({node.input().begin(), node.input().end()}, ", ") + ")");
  }
  return lines;
}

}  // namespace kiln::onnx
