#pragma once

// Named changes to the ONNX graph, which the `onnx` stage makes once it has translated the model.

#include <cstddef>
#include <cstdint>

#include <kiln/onnx/graph.hpp>
#include <kiln/onnx/pattern.hpp>

namespace kiln::onnx {

/// Changes a graph, but not what it computes. Register one with KILN_ONNX_REWRITE, and every export applies it.
class Rewrite {
 public:
  virtual ~Rewrite() = default;

  /// Gives the first opset that has the operators which it adds. An export to an older one leaves it out.
  virtual std::int64_t least_opset() const { return 0; }
  /// Places it among the others. Lower numbers apply first, and equal ones in the order of their names.
  virtual int order() const { return 0; }
  /// Edits the graph, and returns the number of places that it changed. It throws to fail the export.
  virtual std::size_t apply(Graph& graph) const = 0;
};

/// Replaces each match of a pattern, until none is left. It throws if the replacements never stop matching.
class PatternRewrite : public Rewrite {
 public:
  /// Gives what to look for, whose outermost part must be an `op` or a choice among some.
  virtual Pattern pattern() const = 0;
  /// Decides whether to replace a match. It is asked for each way in which the pattern fits, and may add no nodes.
  virtual bool accepts(const Match& /*match*/) const { return true; }
  /// Builds, with `emit` and arithmetic, a value of the same type and shape for each output of the match's root, and
  /// then one for each of `also_replaces`. An output that nothing reads may get a value that does not exist.
  virtual Values replacement(const Match& match) const = 0;
  /// Names the values inside the pattern that the replacement gives too. Nodes after the root may then read them.
  virtual Names also_replaces() const { return {}; }

  std::size_t apply(Graph& graph) const final;
};

}  // namespace kiln::onnx
