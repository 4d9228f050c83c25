#include "emit/graph_builder.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include <kiln/error.hpp>
#include <kiln/onnx/arithmetic.hpp>
#include <kiln/onnx/shapes.hpp>
#include <kiln/text.hpp>

#include "emit/proto.hpp"
#include "emit/schemas.hpp"

namespace kiln::onnx {

struct GraphBuilder::Subgraph {
  const Subgraph* outer = nullptr;
  proto::GraphProto graph;
  std::map<std::string, Value::Facts> types;
  std::map<std::string, Values> computed;  ///< By the serialised operation.
};

namespace {

/// A larger constant is an initializer, and is not copied.
constexpr std::size_t largest_inline_constant = std::size_t{64} * 1024;

bool draws_random_numbers(const Operation& operation) {
  return !operation.domain.empty() || operation.name.starts_with("Random") || operation.name == "Dropout" ||
         operation.name == "Multinomial";
}

class ProtoBuilder final : public GraphBuilder {
 public:
  ProtoBuilder(std::int64_t opset, std::map<std::string, std::int64_t> custom_opsets)
      : opset_(opset), custom_opsets_(std::move(custom_opsets)) {}

  std::int64_t opset() const override { return opset_; }
  void set_layer(const std::string& layer) override { layer_ = layer; }

  Values add(const Operation& operation) override {
    for (const auto& input : operation.inputs) {
      if (input.exists() && input.facts().is_complex) throw Unsupported("it has no form for complex numbers");
    }
    if (!operation.domain.empty()) {
      if (operation.results.size() != operation.output_count)
        throw Unsupported("its lowering must give the `results` of `" + operation.name + "`, which ONNX cannot infer");
      domains_.insert(operation.domain);
      return add_with(operation, {});
    }
    check_against_opset(operation, opset_);
    const auto detour = find_detour(operation, opset_);
    if (!detour) return add_with(operation, {});
    auto changed = operation;
    for (const auto i : detour->inputs) {
      if (changed.inputs[i].exists()) changed.inputs[i] = cast(changed.inputs[i], detour->to);
    }
    auto results = add_with(changed, {});
    for (const auto i : detour->outputs) results[i] = cast(results[i], detour->from);
    return results;
  }

  Values add_with(const Operation& operation, const std::map<std::string, SubgraphPtr>& subgraphs) override {
    auto node = node_proto(operation);
    for (const auto& input : operation.inputs) node.add_input(name_for(input));
    const bool is_repeatable = subgraphs.empty() && !draws_random_numbers(operation);
    const auto key = node.SerializeAsString() + std::to_string(operation.output_count);
    for (const auto* scope = current_; scope && is_repeatable; scope = scope->outer) {
      if (const auto found = scope->computed.find(key); found != scope->computed.end()) return found->second;
    }

    for (const auto& [attribute, subgraph] : subgraphs) {
      require_opset(13, "control flow");
      add_subgraph(node, attribute, typed(*subgraph));
    }
    node.set_name(unique("/" + join(split(child_name(layer_, operation.name), '.'), "/")));
    Values results;
    for (auto facts : operation.results.empty() ? infer_results(operation, opset_) : operation.results) {
      facts.name = results.empty() ? node.name() : unique(node.name());
      node.add_output(facts.name);
      results.push_back(define(std::move(facts)));
      current_->types[results.back().facts().name] = results.back().facts();
    }
    *current_->graph.add_node() = std::move(node);
    return current_->computed[key] = results;
  }

  Values loop(const Value& steps, const Values& carried, const LoopBody& body) override {
    const auto subgraph = new_subgraph();
    Values results;
    inside(subgraph, [&] {
      const auto index = add_input({.type = Type::Int64, .shape = Shape(), .is_number = true});
      const auto goes_on = add_input({.type = Type::Bool, .shape = Shape()});
      Values state;
      for (const auto& value : carried) state.push_back(add_input({.type = value.type(), .shape = value.shape()}));
      results = body(index, state);
      set_outputs(subgraph, joined({goes_on}, results));
    });
    Operation operation{"Loop", joined({steps, true}, carried), {}, results.size()};
    for (const auto& value : carried) operation.results.push_back({.type = value.type(), .shape = value.shape()});
    for (const auto& stacked : results | std::views::drop(carried.size())) {
      auto shape = shape_from({steps});
      // A symbol that the body defines means nothing outside it.
      for (const auto& dim : stacked.shape()) shape.push_back({dim.size});
      operation.results.push_back({.type = stacked.type(), .shape = shape});
    }
    return add_with(operation, {{"body", subgraph}});
  }

  Value size_of(const std::string& symbol) override {
    const auto origin = origins_.find(symbol);
    if (origin == origins_.end()) throw Unsupported("it needs a size that differs between the items of a list");
    auto facts = take(emit("Shape", {origin->second.first}), 0, origin->second.second).facts();
    facts.symbol = symbol;
    facts.is_number = true;
    return Value(facts);
  }

  Value refine(const Value& value, const Shape& shape) override {
    auto facts = value.facts();
    if (facts.name.empty()) return value;
    if (!facts.shape) facts.shape = shape;
    if (facts.shape->size() != shape.size()) throw Unsupported("its lowering gives a tensor of the wrong rank");
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (shape[i].is_known() && !facts.shape->at(i).size) facts.shape->at(i) = shape[i];
    }
    auto refined = define(std::move(facts));
    if (const auto type = current_->types.find(value.facts().name); type != current_->types.end())
      type->second = refined.facts();
    return refined;
  }

  // ONNX has no assertion, but an index out of range fails the run, and the error quotes the node's name.
  void assume(const Value& condition, const std::string& message) override {
    if (condition.as_double().value_or(0) != 0) return;
    const auto check = take(ints({0}), 0, cast(!condition, Type::Int64));
    const auto last = current_->graph.node_size() - 1;
    if (checks_.insert(check.facts().name).second && last >= 0 &&
        current_->graph.node(last).output(0) == check.facts().name)
      current_->graph.mutable_node(last)->set_name(unique(message));
  }

  Value add_input(Value::Facts facts) override {
    facts.name = unique(facts.name.empty() ? "/carried" : facts.name);
    auto input = define(std::move(facts));
    *current_->graph.add_input() = value_info(input.facts().name, input.facts());
    return input;
  }

  SubgraphPtr new_subgraph() override { return std::make_shared<Subgraph>(current_); }

  void inside(const SubgraphPtr& subgraph, const std::function<void()>& work) override {
    Subgraph* outer = std::exchange(current_, subgraph.get());
    try {
      work();
    } catch (...) {
      current_ = outer;
      throw;
    }
    current_ = outer;
  }

  void set_outputs(const SubgraphPtr& subgraph, const Values& outputs) override {
    inside(subgraph, [&] {
      for (const auto& output : outputs) add_output(unique("/result"), output, output.facts());
    });
  }

  Draft finish(const std::vector<NamedOutput>& outputs) override {
    for (const auto& output : outputs) taken_.insert(output.name);
    for (const auto& [name, value, axes] : outputs) {
      if (std::ranges::any_of(initializers_, [&](const auto& weight) { return weight.first == name; }))
        throw Error("the output `" + name + "` has the name of a weight", "give it another with `output_names`");
      auto facts = value.facts();
      for (const auto& [axis, label] : axes) {
        if (!value.extent(axis)) facts.shape->at(value.axis(axis)).symbol = label;
      }
      add_output(name, value, facts);
    }
    auto model = model_proto(opset_);
    for (const auto& domain : domains_) custom_opsets_.emplace(domain, 1);
    for (const auto& [domain, version] : custom_opsets_) {
      auto& imported = *model.add_opset_import();
      imported.set_domain(domain);
      imported.set_version(version);
    }
    *model.mutable_graph()->mutable_node() = std::move(*constants_.mutable_node());
    model.mutable_graph()->MergeFrom(typed(main_));
    return {std::move(model), initializers_, checks_};
  }

 private:
  std::string unique(const std::string& wanted) {
    auto name = wanted;
    while (!taken_.insert(name).second) name = wanted + "_" + std::to_string(++repeats_[wanted]);
    return name;
  }

  /// Gives each unknown dimension a symbol, and remembers where to read the size of each new one.
  Value define(Value::Facts facts) {
    if (!facts.shape || facts.is_sequence) return Value(std::move(facts));
    for (auto& dim : *facts.shape) {
      if (!dim.is_known()) dim.symbol = "size#" + std::to_string(++symbol_count_);
    }
    Value value(std::move(facts));
    for (const auto axis : counting(0, value.rank())) {
      if (!value.extent(axis)) origins_.try_emplace(value.shape()[axis].symbol, value, axis);
    }
    return value;
  }

  /// The name by which nodes refer to a value. A constant gets one on its first use.
  std::string name_for(const Value& value) {
    if (!value.exists()) return "";
    const auto& facts = value.facts();
    if (!facts.name.empty()) return facts.name;
    if (facts.data && (!facts.data->weight.empty() || facts.data->bytes.size() > largest_inline_constant)) {
      auto& name = initializer_names_[facts.data.get()];
      if (name.empty())
        initializers_.emplace_back(name = unique(facts.data->weight.empty() ? "/constant" : facts.data->weight), value);
      return name;
    }
    if (facts.scalar && (facts.type == Type::Half || facts.type == Type::BFloat16))
      return emit("Cast", {cast(value, Type::Float)}, {{"to", static_cast<std::int64_t>(facts.type)}}).facts().name;

    auto tensor = tensor_proto(value);
    auto& name = constant_names_[tensor.SerializeAsString()];
    if (!name.empty()) return name;
    auto& node = *constants_.add_node() = node_proto({"Constant"});
    node.add_output(name = unique("/constant"));
    auto& attribute = *node.add_attribute();
    attribute.set_name("value");
    attribute.set_type(proto::AttributeProto::TENSOR);
    *attribute.mutable_t() = std::move(tensor);
    return name;
  }

  void add_output(const std::string& name, const Value& value, const Value::Facts& declared) {
    if (value.facts().is_sequence) require_opset(14, "a list of dynamic length");
    const auto source = name_for(value);
    auto& node = *current_->graph.add_node() = node_proto({"Identity"});
    node.add_input(source);
    node.add_output(name);
    *current_->graph.add_output() = value_info(name, declared);
  }

  static proto::GraphProto typed(const Subgraph& subgraph) {
    auto graph = subgraph.graph;
    for (const auto& [name, facts] : subgraph.types) *graph.add_value_info() = value_info(name, facts);
    return graph;
  }

  std::int64_t opset_;
  std::map<std::string, std::int64_t> custom_opsets_;
  std::set<std::string> domains_;
  std::string layer_;

  Subgraph main_;
  Subgraph* current_ = &main_;
  proto::GraphProto constants_;
  std::vector<std::pair<std::string, Value>> initializers_;
  std::set<std::string> checks_;

  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
  int symbol_count_ = 0;
  std::map<std::string, std::string> constant_names_;
  std::map<const Data*, std::string> initializer_names_;
  std::map<std::string, std::pair<Value, std::int64_t>> origins_;
};

}  // namespace

std::unique_ptr<GraphBuilder> GraphBuilder::create(std::int64_t opset,
                                                   std::map<std::string, std::int64_t> custom_opsets) {
  return std::make_unique<ProtoBuilder>(opset, std::move(custom_opsets));
}

}  // namespace kiln::onnx
