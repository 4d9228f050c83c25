#pragma once

// Patterns, which describe a part of an ONNX graph as the computation that it does, and what they match.

#include <concepts>
#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <kiln/onnx/graph.hpp>

namespace kiln::onnx {

/// Describes a value by how it is computed. A pattern that is used twice must match the same node both times.
class Pattern {
 public:
  /// What a pattern holds, which only the matcher reads.
  struct Term;

  /// Matches an optional input that is left out.
  Pattern();
  /// Matches a constant with no dimensions that holds this number, as closely as float32 does.
  Pattern(double number);
  Pattern(std::integral auto number) : Pattern(static_cast<double>(number)) {}
  explicit Pattern(Term term);

  /// Gives the matched value a name in the `Match`. All places that have one name must match one value.
  Pattern named(std::string name) const;
  /// Matches another output of the same operator than its first.
  Pattern output(std::size_t index) const;
  /// Lets this value, and those that it is computed from, have readers outside the match or lie in an outer graph.
  /// Without it such a match is passed over, since its nodes would have to stay beside their replacement.
  Pattern shared() const;

  const Term& term() const { return *term_; }

  // These match Add, Sub, Mul and Div.
  friend Pattern operator+(const Pattern& a, const Pattern& b) { return binary("Add", a, b); }
  friend Pattern operator-(const Pattern& a, const Pattern& b) { return binary("Sub", a, b); }
  friend Pattern operator*(const Pattern& a, const Pattern& b) { return binary("Mul", a, b); }
  friend Pattern operator/(const Pattern& a, const Pattern& b) { return binary("Div", a, b); }

 private:
  static Pattern binary(const char* name, const Pattern& a, const Pattern& b);

  std::shared_ptr<const Term> term_;
};

/// Matches any value.
Pattern any_value(std::string name);
/// Matches a constant or a weight.
Pattern any_constant(std::string name);
/// Matches a node that has these inputs, in either order if the operator is commutative. The node must state these
/// attributes, and may state others.
Pattern op(std::string name, std::vector<Pattern> inputs, Attributes attributes = {}, std::string domain = {});
/// Matches what any of these does, and tries them in order.
Pattern one_of(std::vector<Pattern> choices);

/// One place at which a pattern fits a graph.
class Match {
 public:
  Match(const Graph& graph, const Node& root, std::map<std::string, Value> values)
      : graph_(&graph), root_(&root), values_(std::move(values)) {}

  /// Gives the graph, for conditions that look beyond the match.
  const Graph& graph() const { return *graph_; }
  /// Gives the node that the outermost operator of the pattern matched.
  const Node& root() const { return *root_; }

  /// Tells whether a name was matched. One in another choice of a `one_of` was not.
  bool has(const std::string& name) const { return values_.contains(name); }
  /// Gives the value that has this name in the pattern, and throws if there is none.
  Value operator[](const std::string& name) const;
  /// Gives the node that computes that value, and throws if none does.
  const Node& node(const std::string& name) const;

 private:
  const Graph* graph_;
  const Node* root_;
  std::map<std::string, Value> values_;
};

}  // namespace kiln::onnx
