#pragma once

#include <kiln/graph/encoding.hpp>

namespace kiln::quantize {

/// Turns static int8 into LibTorch's quantized operators, and adds the attributes that those read to `packed`.
void lower_static_int8(graph::Graph& graph, const Model& model, graph::Attributes& packed);

}  // namespace kiln::quantize
