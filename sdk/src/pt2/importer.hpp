#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <kiln/graph.hpp>

#include "pt2/program.hpp"

namespace kiln::pt2 {

using graph::Value;
using Values = std::vector<Value*>;

/// Translates the nodes of one exported graph, at the insertion point of a TorchScript graph.
class Importer {
 public:
  /// `missing` supplies a value that no imported node has defined.
  Importer(graph::Graph& target, const json& source, std::function<Value*(const std::string&)> missing = {})
      : graph_(target), source_(source), missing_(std::move(missing)) {}

  graph::Graph& graph() const { return graph_; }

  void define(const std::string& name, Value* value) { values_[name] = value; }
  /// `expected` settles the type of a literal, such as that of an empty list.
  Value* value(const json& argument, const c10::TypePtr& expected = nullptr);
  /// The items of a list argument.
  Values items(const json& argument, const c10::TypePtr& expected = nullptr);

  void import_node(const json& node);
  /// Inlines a subgraph argument, and returns its outputs.
  Values inline_subgraph(const json& argument, const Values& inputs);

 private:
  Values call(const json& node);
  void define_outputs(const json& outputs, Values results);
  Value* as_declared(const json& output, Value* result);
  void insert_range_check(const json& inputs, bool is_size);
  Value* call_operator(const json& node, const std::string& target);

  graph::Graph& graph_;
  const json& source_;
  std::function<Value*(const std::string&)> missing_;
  std::map<std::string, Value*> values_;
};

/// Python's arithmetic on sizes, such as "floordiv".
Value* insert_size_operator(graph::Graph& graph, const std::string& operation, const Values& operands);

/// `cond`, `while_loop`, `map`, `scan`, and the wrappers for grad mode and autocast.
Values insert_higher_order(Importer& importer, const std::string& name, const json& node);

/// Raises an error at run time unless the condition holds.
void insert_assertion(graph::Graph& graph, Value* condition, const std::string& message);

/// A tensor, number or flag as a flag.
Value* insert_truth(graph::Graph& graph, Value* value);

}  // namespace kiln::pt2
