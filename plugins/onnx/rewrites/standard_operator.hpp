#pragma once

// What the rewrites to the fused operators of opset 23 have in common.

#include <kiln/onnx.hpp>

namespace kiln::onnx {

class StandardOperator : public Rewrite {
 public:
  std::int64_t least_opset() const final { return 23; }
  /// After a plugin's rewrites, which may know a better operator for the same nodes.
  int order() const override { return 500; }

 protected:
  /// Applies each step to the whole graph, and counts the matches of the first.
  template <class First, class... Later>
  static std::size_t in_steps(Graph& graph) {
    const auto count = First().apply(graph);
    if (count > 0) (..., (graph.remove_unused(), Later().apply(graph)));
    if (count > 0) merge_repeats(graph);
    return count;
  }

 private:
  /// Each layer's replacement prepares the same tables and masks for itself. This keeps the first of each.
  static void merge_repeats(Graph& graph);
};

/// Whether it is float32 of this rank. The operators round other types in their own way.
inline bool is_float(const Value& x, std::int64_t rank) {
  return x.type() == Type::Float && x.facts().shape && x.rank() == rank;
}

/// Whether two dimensions are sure to have one size.
inline bool are_alike(const Dim& a, const Dim& b) { return a.is_known() && a == b; }

/// Matches batch, heads, tokens and width, as made from a value that has the tokens before the heads.
inline Pattern heads_first(const Pattern& tokens_first) {
  return op("Transpose", {tokens_first}, {{"perm", Ints{0, 2, 1, 3}}});
}

/// Joins the heads of batch, tokens, heads and width, or gives what they were split from.
Value with_joined_heads(const Value& x, const Graph& graph);
/// The reverse, on to batch, heads, tokens and width.
Value with_split_heads(const Value& x, std::int64_t heads);

}  // namespace kiln::onnx
