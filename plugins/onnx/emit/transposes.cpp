#include <algorithm>

#include <kiln/onnx/shapes.hpp>

#include "emit/passes.hpp"

namespace kiln::onnx {
namespace {

/// Adds each result of a Transpose of one of the matrices, with that matrix.
void find_transposes(const proto::GraphProto& graph, const std::set<std::string>& matrices,
                     std::map<std::string, std::string>& sources) {
  for (const auto& node : graph.node()) {
    if (node.op_type() == "Transpose" && matrices.contains(node.input(0))) sources[node.output(0)] = node.input(0);
    for (const auto& attribute : node.attribute()) find_transposes(attribute.g(), matrices, sources);
  }
}

proto::NodeProto permutation(const std::string& input, const Ints& order, const std::string& output) {
  auto node = node_proto({"Transpose", {}, {{"perm", order}}});
  node.set_name(output + "/Transpose");
  node.add_input(input);
  node.add_output(output);
  return node;
}

class Absorber {
 public:
  explicit Absorber(std::map<std::string, std::string> sources) : sources_(std::move(sources)) {
    for (const auto& [result, matrix] : sources_) transposed_.insert(matrix);
  }

  const std::set<std::string>& transposed() const { return transposed_; }

  /// `restored` has the matrices that an outer graph has already turned back.
  void rewrite(proto::GraphProto& graph, std::map<std::string, std::string> restored = {}) {
    google::protobuf::RepeatedPtrField<proto::NodeProto> nodes;
    nodes.Swap(graph.mutable_node());
    for (auto& node : nodes) {
      if (sources_.contains(node.output(0))) continue;
      if (looks_up_rows(node)) {
        add_lookup_of_columns(graph, std::move(node));
        continue;
      }
      for (auto& input : *node.mutable_input()) {
        if (transposed_.contains(input) && !restored.contains(input)) {
          restored[input] = input + "/restored_" + std::to_string(++restored_count_);
          *graph.add_node() = permutation(input, {1, 0}, restored[input]);
        }
        input = sources_.contains(input) ? sources_.at(input) : restored.contains(input) ? restored.at(input) : input;
      }
      for (auto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) rewrite(*attribute.mutable_g(), restored);
      }
      *graph.add_node() = std::move(node);
    }
    google::protobuf::erase_if(*graph.mutable_value_info(),
                               [&](const auto& info) { return sources_.contains(info.name()); });
  }

 private:
  bool looks_up_rows(const proto::NodeProto& node) const {
    const auto is_unchanged = [&](const std::string& name) {
      return !transposed_.contains(name) && !sources_.contains(name);
    };
    return node.op_type() == "Gather" && transposed_.contains(node.input(0)) && is_unchanged(node.input(1)) &&
           std::ranges::all_of(node.attribute(), [](const auto& axis) { return axis.i() == 0; });
  }

  /// A table that is tied to a linear layer is stored once, as that layer needs it.
  static void add_lookup_of_columns(proto::GraphProto& graph, proto::NodeProto lookup) {
    const auto rows = lookup.output(0);
    const auto info = std::ranges::find(graph.value_info(), rows, &proto::ValueInfoProto::name);
    auto order = counting(1, info->type().tensor_type().shape().dim_size());
    order.push_back(0);
    *lookup.mutable_attribute() = node_proto({"Gather", {}, {{"axis", 1}}}).attribute();
    lookup.set_output(0, rows + "/columns");
    *graph.add_node() = lookup;
    *graph.add_node() = permutation(lookup.output(0), order, rows);
  }

  std::map<std::string, std::string> sources_;
  std::set<std::string> transposed_;
  int restored_count_ = 0;
};

}  // namespace

std::set<std::string> absorb_transposes(proto::GraphProto& graph, const std::set<std::string>& matrices) {
  std::map<std::string, std::string> sources;
  find_transposes(graph, matrices, sources);
  Absorber absorber(std::move(sources));
  absorber.rewrite(graph);
  return absorber.transposed();
}

}  // namespace kiln::onnx
