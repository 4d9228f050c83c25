#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <kiln/files/datum.hpp>
#include <kiln/graph/kernels.hpp>

namespace kiln {

enum class Packing : std::uint8_t { AtOnce, OnFirstUse };

/// Replaces each call whose matrices are all quantized by LibTorch's dynamic kernel, and adds its packed weights.
void lower_dynamic_kernels(graph::Graph& graph, const Model& model, Packing packing,
                           std::map<std::string, c10::IValue>& packed);

c10::IValue call_operator(const char* name, std::vector<c10::IValue> stack);
/// Weights are packed for the engine that is chosen at the time.
void use_engine_of(const QuantizationScheme& scheme);

/// The tensors inside the packed attributes of a loaded module, which are no parameters or buffers.
NamedTensors packed_weights(const torch::jit::Module& module);

}  // namespace kiln
