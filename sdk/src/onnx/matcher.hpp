#pragma once

#include <functional>
#include <optional>

#include <kiln/onnx/pattern.hpp>

namespace kiln::onnx {

/// What a rewrite looks for.
struct Search {
  Pattern pattern;
  Names also_replaced;  ///< The values inside the pattern that nodes after its root may read.
  std::function<bool(const Match&)> accepts;
};

/// Whether the pattern can match a node, and not only a value.
bool starts_with_operator(const Pattern& pattern);

/// The first way in which the pattern fits with this node as its root, and that the search accepts.
std::optional<Match> match_at(const Graph& graph, const Node& root, const Search& search);

}  // namespace kiln::onnx
