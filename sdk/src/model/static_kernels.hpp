#pragma once

#include <map>
#include <string>

#include <kiln/graph.hpp>

namespace kiln {

/// Turns static int8 into LibTorch's quantized operators, and adds the attributes that those read to `packed`.
void lower_static_int8(graph::Graph& graph, const Model& model, std::map<std::string, c10::IValue>& packed);

}  // namespace kiln
