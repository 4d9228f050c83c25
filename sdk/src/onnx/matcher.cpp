// Fits a pattern to a graph by backtracking. Each step is handed the rest of the work, so that a choice which fails
// only later, even in the rewrite's own condition, is undone and the next one is tried.
#include "matcher.hpp"

#include <algorithm>
#include <array>

#include <kiln/support/overloaded.hpp>

#include "pattern_term.hpp"

namespace kiln::onnx {
namespace {

using PatternTerm = Pattern::Term;

bool is_commutative(const Node& node) {
  constexpr std::array names{"Add",  "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Max",
                             "Mean", "Min", "Mul",        "Or",        "Sum",        "Xor"};
  return node.inputs.size() == 2 && std::ranges::any_of(names, [&](const char* name) { return node.is(name); });
}

bool are_same_float(double a, double b) { return static_cast<float>(a) == static_cast<float>(b); }

bool states(const Node& node, const Attribute& wanted) {
  const auto found = std::ranges::find(node.attributes, wanted.name, &Attribute::name);
  if (found == node.attributes.end()) return false;
  const auto* real = std::get_if<double>(&found->value);
  const auto* wanted_real = std::get_if<double>(&wanted.value);
  return real && wanted_real ? are_same_float(*real, *wanted_real) : found->value == wanted.value;
}

bool is_use_of(const Node& node, const PatternTerm::Operator& wanted) {
  return node.op == wanted.name && node.domain == wanted.domain &&
         std::ranges::all_of(wanted.attributes, [&](const Attribute& each) { return states(node, each); });
}

/// A float32 holds too few digits to tell large integers apart.
bool holds_number(const Value& constant, double number) {
  const auto held = constant.as_double();
  return held && (constant.is_floating() ? are_same_float(*held, number) : *held == number);
}

class Matcher {
 public:
  Matcher(const Graph& graph, const Node& root, const Search& search) : graph_(graph), root_(root), search_(search) {}

  std::optional<Match> run() {
    std::optional<Match> found;
    const auto accept = [&] {
      if (!is_self_contained()) return false;
      Match match(graph_, root_, values_);
      if (search_.accepts(match)) found = std::move(match);
      return found.has_value();
    };
    for (const auto& output : root_.outputs) {
      if (fit(search_.pattern, output, false, accept)) break;
    }
    return found;
  }

 private:
  using Rest = std::function<bool()>;

  /// One operator of the pattern, and the node that it matched.
  struct Visit {
    const PatternTerm::Operator* wanted;
    const Node* node;
    bool is_shared;
  };

  bool fit(const Pattern& pattern, const Value& value, bool is_shared, const Rest& rest) {
    const auto& term = pattern.term();
    is_shared = is_shared || term.is_shared;
    const Rest with_names = [&] { return bind(term.names, 0, value, rest); };
    const auto fit_constant = [&](const auto& suits) {
      const auto constant = value.exists() ? before_cast(value) : value;
      return constant.exists() && suits(constant) && bind(term.names, 0, constant, rest);
    };
    return std::visit(
        Overloaded{[&](PatternTerm::Absent) { return !value.exists() && with_names(); },
                   [&](PatternTerm::AnyValue) { return value.exists() && with_names(); },
                   [&](PatternTerm::AnyConstant) {
                     return fit_constant([](const Value& x) { return x.facts().name.empty(); });
                   },
                   [&](double number) { return fit_constant([&](const Value& x) { return holds_number(x, number); }); },
                   [&](const PatternTerm::OperatorPtr& wanted) {
                     const Node* node = graph_.producer(value);
                     return node && term.output < node->outputs.size() && are_one(node->outputs[term.output], value) &&
                            fit_node({wanted.get(), node, is_shared}, with_names);
                   },
                   [&](const PatternTerm::Choices& choices) {
                     return std::ranges::any_of(
                         choices, [&](const auto& each) { return fit(each, value, is_shared, with_names); });
                   }},
        term.form);
  }

  bool fit_node(const Visit& visit, const Rest& rest) {
    const auto& [wanted, node, is_shared] = visit;
    if (!is_use_of(*node, *wanted) || (!is_shared && graph_.owner(*node) != graph_.owner(root_))) return false;
    const auto earlier = std::ranges::find(visits_, wanted, &Visit::wanted);
    if (earlier != visits_.end() && earlier->node != node) return false;

    visits_.push_back(visit);
    const bool fits = fit_inputs(visit, node->inputs, 0, rest) ||
                      (is_commutative(*node) && fit_inputs(visit, {node->inputs[1], node->inputs[0]}, 0, rest));
    visits_.pop_back();
    return fits;
  }

  /// Optional inputs at the end may be left out of the node, or of the pattern.
  bool fit_inputs(const Visit& visit, const Values& inputs, std::size_t first, const Rest& rest) {
    const auto& patterns = visit.wanted->inputs;
    if (first >= std::max(patterns.size(), inputs.size())) return rest();
    return fit(first < patterns.size() ? patterns[first] : Pattern(), first < inputs.size() ? inputs[first] : Value(),
               visit.is_shared, [&] { return fit_inputs(visit, inputs, first + 1, rest); });
  }

  bool bind(const Names& names, std::size_t first, const Value& value, const Rest& rest) {
    if (first == names.size()) return rest();
    const auto [entry, is_new] = values_.try_emplace(names[first], value);
    const bool fits = (is_new || are_one(entry->second, value)) && bind(names, first + 1, value, rest);
    if (is_new) values_.erase(entry);
    return fits;
  }

  /// Equal constants have one name, though they may have been made apart.
  bool are_one(const Value& a, const Value& b) const {
    return a.is(b) || (!graph_.name_of(a).empty() && graph_.name_of(a) == graph_.name_of(b));
  }

  /// The exporter writes a number of a 16-bit type as the Cast of a float32.
  Value before_cast(const Value& value) const {
    const Node* node = graph_.producer(value);
    if (!node || !node->is("Cast") || !node->inputs.front().facts().scalar) return value;
    return scalar(value.type(), node->inputs.front().facts().scalar.value());
  }

  /// Whether the matched nodes can go once the replacement is there, apart from those that may stay.
  bool is_self_contained() const {
    return std::ranges::all_of(visits_, [&](const Visit& visit) {
      return visit.is_shared || visit.node == &root_ ||
             std::ranges::all_of(visit.node->outputs, [&](const Value& output) { return can_go(output); });
    });
  }

  bool can_go(const Value& value) const {
    const bool is_replaced = std::ranges::any_of(search_.also_replaced, [&](const std::string& name) {
      return values_.contains(name) && are_one(values_.at(name), value);
    });
    return std::ranges::all_of(graph_.readers(value), [&](const Node* reader) {
      return std::ranges::count(visits_, reader, &Visit::node) > 0 ||
             (is_replaced && graph_.can_read(*reader, root_.outputs.front()));
    });
  }

  const Graph& graph_;
  const Node& root_;
  const Search& search_;
  std::vector<Visit> visits_;
  std::map<std::string, Value> values_;
};

}  // namespace

bool starts_with_operator(const Pattern& pattern) {
  const auto& form = pattern.term().form;
  const auto* choices = std::get_if<PatternTerm::Choices>(&form);
  return choices ? std::ranges::all_of(*choices, starts_with_operator)
                 : std::holds_alternative<PatternTerm::OperatorPtr>(form);
}

std::optional<Match> match_at(const Graph& graph, const Node& root, const Search& search) {
  return Matcher(graph, root, search).run();
}

}  // namespace kiln::onnx
