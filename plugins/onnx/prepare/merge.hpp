#pragma once

// What two paths through a branch or a loop leave behind, as one state.

#include <cstddef>
#include <vector>

#include "emit/graph_builder.hpp"
#include "prepare/aliases.hpp"

namespace kiln::onnx {

/// What a block can change outside itself: the tensors that exist so far, and the containers that it can reach.
class Effects {
 public:
  Effects(Aliases& aliases, const IValues& reachable);

  IValue capture() const;
  void restore(const IValue& state) const;

 private:
  void collect(const IValue& value);

  Aliases& aliases_;
  std::size_t cell_count_;
  IValues containers_;
};

/// A tensor, number or list in which two states differ, and the term that stands for it in the merged state.
struct Difference {
  IValue first;
  IValue second;
  Term* merged = nullptr;
  Value::Facts facts;  ///< What holds for both.

  /// One side as a value of the graph, read in the present state.
  Value value_of(const IValue& side, const Aliases& aliases) const;
  /// Gives the merged term its value.
  void settle(const Value& value, Aliases& aliases) const;
};

/// An `If`, seen from the graph around it.
struct Branch {
  Value condition;
  const GraphBuilder& builder;
  const Aliases& aliases;
};

/// A state is a pair of values and effects.
struct Merged {
  /// For the states before and after a step of a loop.
  Merged(const IValue& first, const IValue& second) { state = merge(first, second); }
  /// For the two sides of a branch. Values that have no common form become choices.
  Merged(const IValue& first, const IValue& second, const Branch& branch);

  std::vector<Difference> differences;
  bool has_new_unknowns = false;  ///< Whether the second state lacks a value that the first has.
  IValue state;

 private:
  IValue merge(const IValue& first, const IValue& second);
  IValue merge_alike(const IValue& first, const IValue& second);
  IValue merge_containers(const IValue& first, const IValue& second);
  IValue add_difference(const IValue& first, const IValue& second);
  /// What only one side has, as it is read after the other.
  IValue one_sided(const IValue& value, bool is_first);
  Choice choice_between(const IValue& first, const IValue& second);

  const Branch* branch_ = nullptr;  ///< Set while choices may be made.
};

/// Whether two leaves are certain to be equal.
bool are_same(const IValue& a, const IValue& b);

/// The items of a tuple.
IValues members_of(const IValue& tuple);
IValue tuple_of(IValues members);

}  // namespace kiln::onnx
