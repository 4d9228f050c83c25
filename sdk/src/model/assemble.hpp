#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/methods.hpp"

namespace kiln {

struct PlacedMethod {
  std::string layer;
  std::string name;
  graph::Method method;
};

/// A module for saving bakes no device in, and puts off the work that only a run needs.
enum class Purpose : std::uint8_t { Running, Saving };

/// The model as a module that has at least these methods.
///
/// An untouched TorchScript architecture keeps its own classes and every method. Any other gets new classes.
torch::jit::Module assemble(const Model& model, std::vector<PlacedMethod> methods, Purpose purpose);

}  // namespace kiln
