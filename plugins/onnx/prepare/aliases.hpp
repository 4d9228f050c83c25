#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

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
  const IValues& cells() const { return cells_; }
  /// The cells from this one on were made in a subgraph that has ended, so nothing of theirs can be computed again.
  void close_from(std::size_t first_cell);

 private:
  /// The result of a `contiguous` or a `reshape` that copies a strided view, except where its sizes let it be a view.
  struct SparedCopy {
    std::size_t source = 0;
    std::size_t copy = 0;
    View view;                   ///< From the content of the source.
    bool must_be_dense = false;  ///< For `reshape`, any strides will do.

    Value is_view(const Value& source_content) const;
  };

  Value present_value(const Term& tensor) const;
  /// Changes a cell, and then those that may be the same memory, except through the copy that it came by.
  void store(std::size_t cell, const Value& content, const SparedCopy* came_by = nullptr);
  void make_unreadable(std::size_t cell);

  IValues cells_;
  std::vector<SparedCopy> spared_copies_;
  std::multimap<std::size_t, std::size_t> rivals_;
};

}  // namespace kiln::onnx
