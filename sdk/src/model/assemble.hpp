#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/architecture.hpp"

namespace kiln {

using TensorMap = std::function<at::Tensor(const at::Tensor&)>;

/// A copy of a value, layers and containers included, with each tensor passed through a function.
c10::IValue map_tensors(const c10::IValue& value, const TensorMap& function);

/// An error unless the model has this layer and method.
void require_method(const Model& model, const EntryPoint& located);

/// A method with the model's rewrites applied.
graph::Method rewritten_method(const Model& model, const std::string& layer, const std::string& name);

struct PlacedMethod {
  std::string layer;
  std::string name;
  graph::Method method;
};

/// The model as a module that has at least these methods. `spared` is a device that may stay baked in.
///
/// An untouched TorchScript architecture keeps its own classes and every method. Any other gets new classes.
torch::jit::Module assemble(const Model& model, std::vector<PlacedMethod> methods, std::optional<c10::Device> spared);

}  // namespace kiln
