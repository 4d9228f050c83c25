#include "emit/graph_builder.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/onnx/shapes.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/text.hpp>

#include "emit/axis_names.hpp"
#include "emit/proto.hpp"
#include "emit/schemas.hpp"

namespace kiln::onnx {

struct GraphBuilder::Subgraph {
  const Subgraph* outer = nullptr;
  Origin origin;  ///< That of the node which it is for.
  Body body;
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

class NodeBuilder final : public GraphBuilder {
 public:
  NodeBuilder(std::int64_t opset, NameTable& names, const Graph* edited)
      : opset_(opset), names_(names), edited_(edited) {
    if (!edited) return;
    for (const auto& input : edited->main().inputs) main_.defined.insert(define(input.facts()).facts().name);
  }

  std::int64_t opset() const override { return opset_; }
  void set_origin(Origin origin) override { origin_ = std::move(origin); }

  Values add(const Operation& operation) override {
    for (const auto& input : operation.inputs) {
      if (input.exists() && input.facts().is_complex) throw Unsupported("it has no form for complex numbers");
    }
    if (!operation.domain.empty()) {
      if (operation.results.size() != operation.output_count)
        throw Unsupported("its lowering must give the `results` of `" + operation.name + "`, which ONNX cannot infer");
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

  Value size_of(const Value& x, std::int64_t axis) override {
    const auto& symbol = x.shape()[axis].symbol;
    // An edit does not know which other tensors of its graph have the symbol, but `x` is one that it may read.
    const bool reads_own = edited_ && !is_visible(symbol);
    if (!reads_own && !size_sources_.contains(symbol))
      throw Unsupported("it needs a size that differs between the items of a list");
    const auto [tensor, place] = reads_own ? std::pair(x, axis) : size_sources_.at(symbol);
    auto facts = take(emit("Shape", {tensor}), 0, place).facts();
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
    const auto& name = value.facts().name;
    if (!current_->defined.contains(name) || !producers_.contains(name)) return refined;
    Node& node = *producers_.at(name);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].facts().name == name) node.outputs[i] = node.declared[i] = refined;
    }
    return refined;
  }

  void assume(const Value& condition, const std::string& message) override {
    current_->passed = current_->passed * check(condition, message);
    note_truth(*current_, condition, true);
  }

  Value checked(const Value& value, const Value& condition, const std::string& message) override {
    const auto& layer = origin_.layer;
    return after(check(condition, layer.empty() ? message : message + " in layer `" + layer + "`"), value);
  }

  std::optional<bool> known(const Value& condition) const override {
    if (const auto constant = condition.as_double()) return *constant != 0;
    const auto& name = condition.facts().name;
    if (name.empty()) return std::nullopt;
    for (const auto* scope = current_; scope; scope = scope->outer) {
      if (scope->truths.contains(name)) return scope->truths.at(name);
    }
    const auto opposite = operator_of(condition) == "Not" ? known(producer(condition)->inputs.front()) : std::nullopt;
    return opposite ? std::optional(!*opposite) : std::nullopt;
  }

  std::string operator_of(const Value& value) const override {
    const Node* node = producer(value);
    return node ? node->op : "";
  }

  Values operands_of(const Value& value) const override {
    const Node* node = producer(value);
    return node ? node->inputs : Values();
  }

  // The gates have been chosen by the time of an edit, so one that it adds is exact.
  Value gate(const Value& exact, const Value& quick) override {
    const auto found = producers_.find(quick.facts().name);
    if (edited_ || exact.facts().name.empty() || found == producers_.end()) return exact;
    found->second->exact_form = exact;
    return quick;
  }

  Value add_input(Value::Facts facts) override {
    facts.name = names_.unique(facts.name.empty() ? "/carried" : facts.name);
    auto input = define(std::move(facts));
    if (current_ == &main_) axis_names_.add_input(input);
    current_->body.inputs.push_back(input);
    current_->defined.insert(input.facts().name);
    return input;
  }

  SubgraphPtr new_subgraph() override { return subgraphs_.emplace_back(std::make_shared<Subgraph>(current_, origin_)); }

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
    return size_sources_.contains(symbol) && is_visible(size_sources_.at(symbol).first);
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

  Body finish(const std::vector<NamedOutput>& outputs) override {
    for (const auto& output : outputs) names_.reserve(output.name);
    for (const auto& output : outputs) axis_names_.choose(output.value, output.axes);
    for (const auto& weight : names_.initializers()) {
      if (std::ranges::count(outputs, weight.name, &NamedOutput::name) > 0) {
        throw Error("the output `" + weight.name + "` has the name of a weight", "give it another with `output_names`");
      }
    }
    // A cache is of use only with the other outputs, and would be copied at every step for the sake of the checks.
    const auto is_cache = [](const std::string& name) { return name.starts_with("present."); };
    const bool has_others = !std::ranges::all_of(outputs, is_cache, &NamedOutput::name);
    for (const auto& [name, value, axes] : outputs) {
      const auto guarded = has_others && is_cache(name) ? value : after(main_.passed, value);
      add_output(name, guarded, axis_names_.declared(name, value, axes));
    }
    main_.body.name = "main";
    return std::move(main_.body);
  }

  Body finish_part(const Values& results) override {
    for (const auto& result : results)
      main_.body.outputs.push_back(result.exists() ? after(main_.passed, result) : result);
    return std::move(main_.body);
  }

 private:
  Values add_node(const Operation& operation, const std::map<std::string, SubgraphPtr>& subgraphs = {}) {
    Node node{.op = operation.name, .domain = operation.domain, .attributes = operation.attributes, .origin = origin_};
    auto spelled = node_proto(node.op, node.domain, node.attributes);
    for (const auto& input : operation.inputs)
      spelled.add_input(names_.name_for(node.inputs.emplace_back(operand(input))));
    const auto key = spelled.SerializeAsString() + std::to_string(operation.output_count);
    if (subgraphs.empty() && !draws_random_numbers(operation)) {
      if (const auto* results = computed_before(key)) return *results;
    }

    for (const auto& subgraph : subgraphs | std::views::values) close(subgraph);
    for (const auto& [attribute, subgraph] : subgraphs) {
      node.bodies.emplace_back(std::move(subgraph->body)).name = attribute;
      node.origin = subgraph->origin;
    }
    node.name = names_.unique("/" + join(split(child_name(origin_.layer, operation.name), '.'), "/"));
    for (auto facts : operation.results.empty() ? infer_results(operation, opset_) : operation.results) {
      facts.name = node.outputs.empty() ? node.name : names_.unique(node.name);
      const auto& result = node.outputs.emplace_back(define(std::move(facts)));
      node.declared.push_back(subgraphs.empty() ? result : Value(without_symbols(result.facts())));
    }
    axis_names_.follow(operation, node.outputs.front());
    if (current_ == &main_ && operation.name == "Concat") axis_names_.equate_parts(operation);

    Node& added = current_->body.nodes.emplace_back(std::move(node));
    for (const auto& result : added.outputs) {
      current_->defined.insert(result.facts().name);
      producers_[result.facts().name] = &added;
    }
    return current_->computed[key] = added.outputs;
  }

  const Values* computed_before(const std::string& key) const {
    for (const auto* scope = current_; scope; scope = scope->outer) {
      if (const auto found = scope->computed.find(key); found != scope->computed.end()) return &found->second;
    }
    return nullptr;
  }

  const Node* producer(const Value& value) const {
    if (const auto found = producers_.find(value.facts().name); found != producers_.end()) return found->second;
    return edited_ ? edited_->producer(value) : nullptr;
  }

  /// A number of a 16-bit type is held as a float32, and the runtime rounds it.
  static Value operand(const Value& value) {
    const bool is_narrow =
        value.exists() && value.facts().scalar && value.is_floating() && element_size(value.type()) == 2;
    return is_narrow ? emit("Cast", {cast(value, Type::Float)}, {{"to", static_cast<std::int64_t>(value.type())}})
                     : value;
  }

  /// Gives 1 or fails. ONNX has no assertion, but an index out of range fails the run, and the error quotes the node's
  /// name. OpenVINO checks the indices of GatherElements, and not those of Gather.
  Value check(const Value& condition, const std::string& message) {
    const auto truth = known(condition);
    if (truth == true) return 1;
    if (truth == false) throw Raises(message);
    const auto index = vector_of({!condition});
    const auto count = current_->body.nodes.size();
    const auto one = emit(opset_ < 11 ? "Gather" : "GatherElements", {ints({1}), index});
    if (current_->body.nodes.size() > count) producers_.at(one.facts().name)->name = names_.unique(message);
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
    if (operator_of(condition) == "Not") note_truth(scope, producer(condition)->inputs.front(), !truth);
  }

  void close(const SubgraphPtr& subgraph) {
    require_opset(13, "control flow");
    inside(subgraph, [&] {
      for (const auto& output : subgraph->outputs)
        add_output(names_.unique("/result"), output, without_symbols(output.facts()));
    });
  }

  /// Gives each unknown dimension a symbol, and remembers where to read the size of each new one.
  Value define(Value::Facts facts) {
    if (!facts.shape || facts.is_sequence) return Value(std::move(facts));
    for (auto& dim : *facts.shape) {
      if (!dim.is_known()) dim.symbol = names_.new_symbol();
    }
    Value value(std::move(facts));
    for (const auto axis : counting(0, value.rank())) {
      if (!value.extent(axis)) size_sources_.try_emplace(value.shape()[axis].symbol, value, axis);
    }
    return value;
  }

  void add_output(const std::string& name, const Value& value, const Value::Facts& declared) {
    if (value.facts().is_sequence) require_opset(14, "a list of dynamic length");
    const auto source = operand(value);
    names_.name_for(source);
    current_->body.nodes.push_back(
        {.op = "Identity", .inputs = {source}, .outputs = {computed_as(name, value.facts())}});
    current_->body.outputs.push_back(computed_as(name, declared));
  }

  std::int64_t opset_;
  NameTable& names_;
  const Graph* edited_;
  Origin origin_;

  Subgraph main_;
  Subgraph* current_ = &main_;
  std::vector<SubgraphPtr> subgraphs_;  ///< Those that were given up are kept too, since `producers_` points into them.
  AxisNames axis_names_;
  std::unordered_map<std::string, Node*> producers_;
  std::map<std::string, std::pair<Value, std::int64_t>> size_sources_;  ///< A tensor and an axis for each symbol.
};

}  // namespace

Value computed_as(std::string name, Value::Facts facts) {
  return Value(
      {.type = facts.type, .shape = std::move(facts.shape), .name = std::move(name), .is_sequence = facts.is_sequence});
}

std::unique_ptr<GraphBuilder> GraphBuilder::create(std::int64_t opset, NameTable& names, const Graph* edited) {
  return std::make_unique<NodeBuilder>(opset, names, edited);
}

}  // namespace kiln::onnx
