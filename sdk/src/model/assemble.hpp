#pragma once

#include <string>
#include <vector>

#include <kiln/graph/encoding.hpp>

#include "model/methods.hpp"

namespace kiln {

struct PlacedMethod {
  std::string layer;
  std::string name;
  graph::Method method;
};

/// The model as a module that has at least these methods. One for saving bakes no device in.
///
/// An untouched TorchScript architecture keeps its own classes and every method. Any other gets new classes.
torch::jit::Module assemble(const Model& model, std::vector<PlacedMethod> methods, graph::Purpose purpose);

}  // namespace kiln
