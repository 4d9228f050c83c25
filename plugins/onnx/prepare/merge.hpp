#pragma once

// What two paths through a branch or a loop leave behind, as one state.

#include <cstddef>
#include <vector>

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

struct Merged {
  Merged(const IValue& first, const IValue& second) { state = merge(first, second); }

  std::vector<Difference> differences;
  bool has_new_unknowns = false;  ///< Whether the second state lacks a value that the first has.
  IValue state;

 private:
  IValue merge(const IValue& first, const IValue& second);
  IValue merge_containers(const IValue& first, const IValue& second);
  IValue add_difference(const IValue& first, const IValue& second);
};

/// The items of a tuple.
IValues members_of(const IValue& tuple);
IValue tuple_of(IValues members);

}  // namespace kiln::onnx
