#pragma once

#include <map>
#include <string>
#include <vector>

#include <kiln/graph.hpp>

#include "prepare/aliases.hpp"

namespace kiln::onnx {

/// Finds the attributes through which one call of the model affects the next. An ONNX file remembers nothing.
class State {
 public:
  explicit State(const Aliases& aliases) : aliases_(aliases) {}

  /// An attribute as the call finds it.
  void add(const std::string& name, const IValue& value);
  /// The graph gets the attribute as `result`, which is now `value`.
  void note_load(const std::string& name, const IValue& value, const graph::Value* result);
  void note_assignment(const std::string& name, const IValue& value);

  /// Those that the call has changed, and whose earlier values it used.
  Names kept_between_calls() const;

 private:
  struct Attribute {
    IValue first;
    IValues first_leaves;
    IValue last;
    std::vector<const graph::Value*> loads;  ///< From before any assignment.
  };

  IValues present_leaves(const IValue& value) const;
  bool has_changed(const Attribute& attribute) const;

  const Aliases& aliases_;
  std::map<std::string, Attribute> attributes_;
};

}  // namespace kiln::onnx
