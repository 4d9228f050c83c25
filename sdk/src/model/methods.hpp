#pragma once

#include <string>

#include "model/architecture.hpp"

namespace kiln {

/// An error unless the model has this layer and method.
void require_method(const Model& model, const EntryPoint& located);

/// A method with the model's rewrites applied.
graph::Method rewritten_method(const Model& model, const std::string& layer, const std::string& name);

}  // namespace kiln
