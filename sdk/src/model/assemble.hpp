#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/methods.hpp"

namespace kiln {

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
