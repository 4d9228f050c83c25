#pragma once

#include <vector>

#include "encodings/quantization.hpp"

namespace kiln::quantize {

/// Replaces each call whose matrices are all quantized by LibTorch's dynamic kernel, and adds its packed weights.
void lower_dynamic_kernels(graph::Graph& graph, const Model& model, graph::Purpose purpose, graph::Attributes& packed);

c10::IValue call_operator(const char* name, std::vector<c10::IValue> stack);
/// Weights are packed for the engine that is chosen at the time.
void use_engine_of(const Scheme& scheme);

}  // namespace kiln::quantize
