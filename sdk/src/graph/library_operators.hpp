#pragma once

#include <kiln/graph/nodes.hpp>

/// Custom operators that a training library defines in Python, and that are short to write with ATen's. Written out,
/// they run here, in stock PyTorch and in ONNX.
namespace kiln::graph {

/// Lets a model file that uses them be compiled.
void declare_library_operators();

/// Replaces each by its definition.
void expand_library_operators(Graph& graph);

}  // namespace kiln::graph
