#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include <kiln/graph.hpp>

namespace kiln::onnx {

/// One result of one operator. It is the same in every graph of a model that `number_operators` has marked.
using Place = std::pair<std::int64_t, std::size_t>;

void number_operators(Model& model);
std::optional<Place> place_of(const graph::Value* result);

/// Runs an example in LibTorch, and shows each tensor that an operator gives.
void watch_results(const Model& model, const Example& example,
                   const std::function<void(Place, const at::Tensor&)>& see);

}  // namespace kiln::onnx
