#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "prepare/terms.hpp"

namespace kiln::onnx {

/// Makes writes functional. Tensors that share memory share a cell, a write gives that cell a new value, and a view is
/// computed again from it when it is next read.
class Aliases {
 public:
  /// Gives each tensor in a result a cell of its own.
  IValue allocate(const IValue& result);
  /// Gives a term a cell that, depending on the run, may be that of either of two others.
  void allocate_uncertain(Term& term, const IValue& first, const IValue& second);

  /// `result` as the view of `base` that an operator such as "slice" makes. `step` makes it of any other tensor.
  IValue view(const Term& base, const Value& result, std::string_view name, bool is_on_first_axis, View step);

  /// A copy in which each tensor is its present value, and has no cell.
  IValue read(const IValue& value) const;
  void write(Term& tensor, const Value& content);

  /// The content of each cell, which control flow saves and restores.
  IValues& cells() { return cells_; }

 private:
  Value present_value(const Term& tensor) const;

  IValues cells_;
  std::multimap<std::size_t, std::size_t> rivals_;
};

}  // namespace kiln::onnx
