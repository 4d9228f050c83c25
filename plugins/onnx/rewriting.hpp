#pragma once

// Applies the installed rewrites.

#include <cstddef>
#include <string>
#include <vector>

#include <kiln/stage/context.hpp>

#include "emit/model_graph.hpp"

namespace kiln::onnx {

struct AppliedRewrite {
  std::string name;
  std::size_t matches = 0;
};

/// The names of kiln's rewrites and those of every plugin.
Names installed_rewrites();

/// Applies in their order those that are not skipped and that the opset allows, and shows the graph after each.
std::vector<AppliedRewrite> apply_rewrites(const Context& context, ModelGraph& graph, const Names& skipped);

/// A line to add to a failure, with the plugins' rewrites that changed the graph. Empty if none did.
std::string suspects_among(const std::vector<AppliedRewrite>& rewrites);

}  // namespace kiln::onnx
