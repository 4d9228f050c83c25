#pragma once

// The exporter runs a graph on LibTorch's own values, in which a term stands for whatever only a real run would know.
// So lists, tuples and dictionaries need no code of their own.

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/ivalue.h>

#include <kiln/onnx/shapes.hpp>
#include <kiln/onnx/tensors.hpp>

namespace kiln::onnx {

using c10::IValue;
using IValues = std::vector<IValue>;

/// What a branch that only the run decides has left: one value if its condition holds, and another if not.
struct Choice {
  IValue condition;
  IValue yes;
  IValue no;
};

/// A tensor, or a number that is not constant. As the only item of a list, it may stand for all of that list's items.
struct Term final : torch::CustomClassHolder {
  Value value;                    ///< Absent where an earlier operator could not be exported.
  std::string why_unreadable;     ///< If reading it is itself the problem.
  bool is_uninitialised = false;  ///< TorchScript's filler for a path that has already returned.
  /// Set if it is one of several constants, and for what has no `value` since ONNX has no one type for it: a tensor or
  /// None, say, or tensors of two ranks. An operator that must know which is lowered for each.
  std::optional<Choice> choice;

  // Where a tensor that can be written to lives: see aliases.hpp.
  std::optional<std::size_t> cell;
  View view;               ///< From the cell's content to this tensor. Empty if it is that content.
  Value viewed;            ///< The content from which `value` was computed.
  bool is_dense = true;    ///< Whether it would be contiguous.
  bool is_reshape = true;  ///< Whether the view keeps every element, in order.
};

IValue wrap(Term term);
/// Null for anything else.
Term* term_in(const IValue& value);
/// The term that stands for a list's items, or null.
Term* sequence_in(const IValue& list);
/// What an operator that could not be exported gives.
IValue unknown();
bool is_unknown(const IValue& value);
/// TorchScript's filler, and what stands for a value in the branch that does not compute it.
IValue uninitialised();
/// Null for anything else.
const Choice* choice_in(const IValue& value);
/// Whether it is a choice that has no value of its own.
bool is_open_choice(const IValue& value);

/// A constant number as itself, a sequence as a list, and anything else as a term.
IValue from_value(const Value& value);
/// A number or a term. A tensor that can be written to must be read through `Aliases` instead.
Value to_value(const IValue& leaf);

/// A copy of nested lists, tuples and dictionaries, with everything else passed through a function.
IValue map_leaves(const IValue& value, const std::function<IValue(const IValue&)>& function);
bool any_leaf(const IValue& value, const std::function<bool(const IValue&)>& predicate);

}  // namespace kiln::onnx
