#include "emit/graph_builder.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/onnx/shapes.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/text.hpp>

#include "emit/axis_names.hpp"
#include "emit/name_table.hpp"
#include "emit/proto.hpp"
#include "emit/schemas.hpp"

namespace kiln::onnx {

struct GraphBuilder::Subgraph {
  const Subgraph* outer = nullptr;
  proto::GraphProto graph;
  std::map<std::string, Value::Facts> types;
  std::map<std::string, Values> computed;  ///< By the serialised operation.
  std::set<std::string> defined;           ///< Its inputs, and the results of its nodes.
  std::map<std::string, bool> truths;      ///< The conditions that are known in it.
  Values outputs;
  Value passed = 1;  ///< The product of its checks, each of which gives 1 or fails.
};

namespace {

bool draws_random_numbers(const Operation& operation) {
  return !operation.domain.empty() || operation.name.starts_with("Random") || operation.name == "Dropout" ||
         operation.name == "Multinomial";
}

/// A value that one branch lacks is empty there, whatever its symbols say. A runtime must not plan memory by them.
Value::Facts without_symbols(Value::Facts facts) {
  for (std::size_t i = 0; facts.shape && i < facts.shape->size(); ++i) facts.shape->at(i).symbol.clear();
  return facts;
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
      return add_node(operation);
    }
    check_against_opset(operation, opset_);
    const auto detour = find_detour(operation, opset_);
    if (!detour) return add_node(operation);
    auto changed = operation;
    for (const auto i : detour->inputs) {
      if (changed.inputs[i].exists()) changed.inputs[i] = cast(changed.inputs[i], detour->to);
    }
    auto results = add_node(changed);
    for (const auto i : detour->outputs) results[i] = cast(results[i], detour->from);
    return results;
  }

  // A subgraph's checks leave it as one more result, which is then a check of the graph around it.
  Values add_control_flow(Operation operation, const std::map<std::string, SubgraphPtr>& subgraphs) override {
    const auto has_checks = [](const auto& named) { return !named.second->passed.is_constant(1); };
    if (std::ranges::none_of(subgraphs, has_checks))
      return operation.output_count == 0 ? Values() : add_node(operation, subgraphs);

    const bool is_loop = operation.name == "Loop";
    const Value::Facts number{.type = Type::Int64, .shape = Shape(), .is_number = true};
    // A loop gives what it carries before what it stacks, and its body gives its condition before both.
    const auto place = is_loop ? std::ssize(operation.inputs) - 2 : 0;
    for (const auto& subgraph : subgraphs | std::views::values) {
      if (is_loop) inside(subgraph, [&] { subgraph->passed = add_input(number) * subgraph->passed; });
      subgraph->outputs.insert(subgraph->outputs.begin() + (is_loop ? place + 1 : place), subgraph->passed);
    }
    if (is_loop) operation.inputs.emplace_back(1);
    operation.results.insert(operation.results.begin() + place, number);
    ++operation.output_count;
    auto results = add_node(operation, subgraphs);
    current_->passed = current_->passed * results[place];
    results.erase(results.begin() + place);
    return results;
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
    return add_control_flow(operation, {{"body", subgraph}});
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

  void assume(const Value& condition, const std::string& message) override {
    current_->passed = current_->passed * check(condition, message);
    note_truth(*current_, condition, true);
  }

  Value checked(const Value& value, const Value& condition, const std::string& message) override {
    return after(check(condition, layer_.empty() ? message : message + " in layer `" + layer_ + "`"), value);
  }

  std::optional<bool> known(const Value& condition) const override {
    if (const auto constant = condition.as_double()) return *constant != 0;
    const auto& name = condition.facts().name;
    for (const auto* scope = current_; scope && !name.empty(); scope = scope->outer) {
      if (scope->truths.contains(name)) return scope->truths.at(name);
    }
    const auto opposite = operator_of(condition) == "Not" ? known(producers_.at(name).inputs.front()) : std::nullopt;
    return opposite ? std::optional(!*opposite) : std::nullopt;
  }

  std::string operator_of(const Value& value) const override {
    const auto found = producers_.find(value.facts().name);
    return found == producers_.end() ? "" : found->second.name;
  }

  Values operands_of(const Value& value) const override {
    const auto found = producers_.find(value.facts().name);
    return found == producers_.end() ? Values() : found->second.inputs;
  }

  Value gate(const Value& exact, const Value& quick) override {
    if (exact.facts().name.empty()) return exact;
    exact_forms_[quick.facts().name] = exact.facts().name;
    return quick;
  }

  Value add_input(Value::Facts facts) override {
    facts.name = names_.unique(facts.name.empty() ? "/carried" : facts.name);
    auto input = define(std::move(facts));
    const auto& added = input.facts();
    if (current_ == &main_) axis_names_.add_input(input);
    *current_->graph.add_input() = value_info(added.name, current_ == &main_ ? added : without_symbols(added));
    current_->defined.insert(added.name);
    return input;
  }

  SubgraphPtr new_subgraph() override { return std::make_shared<Subgraph>(current_); }

  SubgraphPtr new_branch(const Value& condition, bool truth) override {
    auto branch = new_subgraph();
    note_truth(*branch, condition, truth);
    return branch;
  }

  bool is_visible(const Value& value) const override {
    for (const auto* scope = current_; scope; scope = scope->outer) {
      if (scope->defined.contains(value.facts().name)) return true;
    }
    return value.facts().name.empty();
  }

  bool is_visible(const std::string& symbol) const override {
    return origins_.contains(symbol) && is_visible(origins_.at(symbol).first);
  }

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

  void set_outputs(const SubgraphPtr& subgraph, const Values& outputs) override { subgraph->outputs = outputs; }

  Draft finish(const std::vector<NamedOutput>& outputs) override {
    for (const auto& output : outputs) names_.reserve(output.name);
    for (const auto& output : outputs) axis_names_.choose(output.value, output.axes);
    for (const auto& [name, value, axes] : outputs) {
      if (std::ranges::any_of(names_.initializers(), [&](const auto& weight) { return weight.first == name; }))
        throw Error("the output `" + name + "` has the name of a weight", "give it another with `output_names`");
      add_output(name, after(main_.passed, value), axis_names_.declared(name, value, axes));
    }
    auto model = model_proto(opset_);
    for (const auto& domain : domains_) custom_opsets_.emplace(domain, 1);
    for (const auto& [domain, version] : custom_opsets_) {
      auto& imported = *model.add_opset_import();
      imported.set_domain(domain);
      imported.set_version(version);
    }
    *model.mutable_graph()->mutable_node() = names_.constants().node();
    model.mutable_graph()->MergeFrom(typed(main_));
    return {std::move(model), names_.initializers(), exact_forms_};
  }

 private:
  Values add_node(const Operation& operation, const std::map<std::string, SubgraphPtr>& subgraphs = {}) {
    auto node = node_proto(operation);
    for (const auto& input : operation.inputs) node.add_input(names_.name_for(input));
    const bool is_repeatable = subgraphs.empty() && !draws_random_numbers(operation);
    const auto key = node.SerializeAsString() + std::to_string(operation.output_count);
    for (const auto* scope = current_; scope && is_repeatable; scope = scope->outer) {
      if (const auto found = scope->computed.find(key); found != scope->computed.end()) return found->second;
    }

    for (const auto& [attribute, subgraph] : subgraphs) add_subgraph(node, attribute, closed(subgraph));
    node.set_name(names_.unique("/" + join(split(child_name(layer_, operation.name), '.'), "/")));
    Values results;
    for (auto facts : operation.results.empty() ? infer_results(operation, opset_) : operation.results) {
      facts.name = results.empty() ? node.name() : names_.unique(node.name());
      node.add_output(facts.name);
      const auto& added = results.emplace_back(define(std::move(facts))).facts();
      current_->types[added.name] = subgraphs.empty() ? added : without_symbols(added);
      current_->defined.insert(added.name);
      producers_[added.name] = operation;
    }
    axis_names_.follow(operation, results.front());
    if (current_ == &main_ && operation.name == "Concat") axis_names_.equate_parts(operation);
    *current_->graph.add_node() = std::move(node);
    return current_->computed[key] = results;
  }

  /// Gives 1 or fails. ONNX has no assertion, but an index out of range fails the run, and the error quotes the node's
  /// name. OpenVINO checks the indices of GatherElements, and not those of Gather.
  Value check(const Value& condition, const std::string& message) {
    if (const auto truth = known(condition)) return *truth ? 1 : throw Raises(message);
    const auto index = vector_of({!condition});
    const auto count = current_->graph.node_size();
    const auto one = emit(opset_ < 11 ? "Gather" : "GatherElements", {ints({1}), index});
    if (current_->graph.node_size() > count) current_->graph.mutable_node(count)->set_name(names_.unique(message));
    return as_number(squeeze(one, {0}));
  }

  /// The same value, but computed from `passed`, so that no tool takes the checks for dead code.
  Value after(const Value& passed, const Value& value) {
    if (passed.is_constant(1)) return value;
    if (!value.facts().is_sequence) return value * cast(passed, value.type());
    const auto either = new_subgraph();
    const auto other = new_subgraph();
    either->outputs = other->outputs = {value};
    return add_control_flow({"If", {passed == 1}, {}, 1, "", {value.facts()}},
                            {{"then_branch", either}, {"else_branch", other}})
        .front();
  }

  void note_truth(Subgraph& scope, const Value& condition, bool truth) {
    scope.truths[condition.facts().name] = truth;
    if (operator_of(condition) == "Not")
      note_truth(scope, producers_.at(condition.facts().name).inputs.front(), !truth);
  }

  proto::GraphProto closed(const SubgraphPtr& subgraph) {
    require_opset(13, "control flow");
    inside(subgraph, [&] {
      for (const auto& output : subgraph->outputs)
        add_output(names_.unique("/result"), output, without_symbols(output.facts()));
    });
    return typed(*subgraph);
  }

  /// Gives each unknown dimension a symbol, and remembers where to read the size of each new one.
  Value define(Value::Facts facts) {
    if (!facts.shape || facts.is_sequence) return Value(std::move(facts));
    for (auto& dim : *facts.shape) {
      if (!dim.is_known()) dim.symbol = Dim::computed_prefix + std::to_string(++symbol_count_);
    }
    Value value(std::move(facts));
    for (const auto axis : counting(0, value.rank())) {
      if (!value.extent(axis)) origins_.try_emplace(value.shape()[axis].symbol, value, axis);
    }
    return value;
  }

  void add_output(const std::string& name, const Value& value, const Value::Facts& declared) {
    if (value.facts().is_sequence) require_opset(14, "a list of dynamic length");
    const auto source = names_.name_for(value);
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
  NameTable names_;
  AxisNames axis_names_;
  std::map<std::string, std::string> exact_forms_;
  std::map<std::string, Operation> producers_;

  int symbol_count_ = 0;
  std::map<std::string, std::pair<Value, std::int64_t>> origins_;
};

}  // namespace

std::unique_ptr<GraphBuilder> GraphBuilder::create(std::int64_t opset,
                                                   std::map<std::string, std::int64_t> custom_opsets) {
  return std::make_unique<ProtoBuilder>(opset, std::move(custom_opsets));
}

}  // namespace kiln::onnx
