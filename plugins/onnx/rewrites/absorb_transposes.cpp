// Stores transposed the matrices that the graph transposes. Quantizers and other tools see a weight only where it is
// itself the operand of its product.
#include <algorithm>
#include <map>
#include <set>
#include <string>

#include <kiln/onnx.hpp>

namespace kiln::onnx {
namespace {

Node permutation(const Value& input, const Ints& order, const std::string& name, const Origin& origin) {
  Shape shape;
  for (const auto axis : order) shape.push_back(input.shape()[axis]);
  return {.op = "Transpose",
          .name = name + "/Transpose",
          .inputs = {input},
          .attributes = {{"perm", order}},
          .outputs = {Value({.type = input.type(), .shape = shape, .name = name})},
          .origin = origin};
}

class Absorber {
 public:
  explicit Absorber(Graph& graph) : graph_(graph) {}

  std::size_t run() {
    for (const auto& weight : graph_.weights()) {
      if (weight.rank() == 2) turn_if_transposed(weight);
    }
    if (!turned_.empty()) adapt(graph_.main(), {});
    return absorbed_.size();
  }

 private:
  using ByName = std::map<std::string, Value>;

  void turn_if_transposed(const Value& matrix) {
    auto transposes = graph_.readers(matrix);
    std::erase_if(transposes, [](const Node* node) {
      return !node->is("Transpose") || node->attribute<Ints>("perm") == Ints{0, 1};
    });
    if (transposes.empty()) return;
    const auto turned = stored_transposed(matrix);
    graph_.set_weight(matrix, turned);
    turned_.insert(graph_.name_of(turned));
    for (const Node* transpose : transposes) absorbed_[graph_.name_of(transpose->outputs.front())] = turned;
  }

  bool is_turned(const Value& value) const { return turned_.contains(graph_.name_of(value)); }
  bool is_absorbed(const Value& value) const { return absorbed_.contains(graph_.name_of(value)); }

  /// `restored` has the matrices that an outer graph has already turned back.
  void adapt(const Body& body, ByName restored) {
    for (const auto& node : body.nodes) {
      if (is_absorbed(node.outputs.front())) continue;
      if (looks_up_rows(node)) {
        look_up_columns(node);
        continue;
      }
      Values inputs;
      for (const auto& input : node.inputs) inputs.push_back(as_expected(node, input, restored));
      if (!std::ranges::equal(inputs, node.inputs, &Value::is))
        graph_.update(node, [&](Node& changed) { changed.inputs = inputs; });
      for (const auto& inner : node.bodies) adapt(inner, restored);
    }
  }

  /// What a node must now read, to get what it got from an input before.
  Value as_expected(const Node& reader, const Value& input, ByName& restored) {
    const auto name = graph_.name_of(input);
    if (absorbed_.contains(name)) return absorbed_.at(name);
    if (!turned_.contains(name)) return input;
    if (!restored.contains(name)) {
      const auto own = name + "/restored_" + std::to_string(++restored_count_);
      restored[name] = graph_.insert_before(reader, permutation(input, {1, 0}, own, reader.origin)).outputs.front();
    }
    return restored.at(name);
  }

  bool looks_up_rows(const Node& node) const {
    return node.is("Gather") && is_turned(node.inputs[0]) && !is_turned(node.inputs[1]) &&
           !is_absorbed(node.inputs[1]) && node.attribute<std::int64_t>("axis").value_or(0) == 0;
  }

  /// A table that is tied to a linear layer is stored once, as that layer needs it.
  void look_up_columns(const Node& lookup) {
    const auto rows = lookup.outputs.front();
    auto facts = rows.facts();
    facts.name += "/columns";
    std::ranges::rotate(*facts.shape, facts.shape->end() - 1);
    const Node& columns = graph_.insert_before(lookup, {.op = "Gather",
                                                        .name = lookup.name,
                                                        .inputs = lookup.inputs,
                                                        .attributes = {{"axis", 1}},
                                                        .outputs = {Value(facts)},
                                                        .origin = lookup.origin});
    auto order = counting(1, rows.rank());
    order.push_back(0);
    auto back = permutation(columns.outputs.front(), order, rows.facts().name, columns.origin);
    back.outputs = lookup.outputs;
    back.declared = lookup.declared;
    graph_.update(lookup, [&](Node& changed) { changed = back; });
  }

  Graph& graph_;
  std::set<std::string> turned_;  ///< The matrices that are now stored transposed.
  ByName absorbed_;               ///< The matrix that stands for the result of each Transpose of one.
  int restored_count_ = 0;
};

class AbsorbTransposes final : public Rewrite {
 public:
  /// It is late, so that other rewrites see each weight as the model has it.
  int order() const override { return 1000; }
  std::size_t apply(Graph& graph) const override { return Absorber(graph).run(); }
};

}  // namespace

KILN_ONNX_REWRITE(AbsorbTransposes, "absorb-transposes")

}  // namespace kiln::onnx
