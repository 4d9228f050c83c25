#pragma once

#include <string>

#include <kiln/graph.hpp>

namespace kiln::wrap {

/// Inserts the model's own graph for a call that the wrapper makes to its placeholder `slot`, or to `callee` within
/// that. Returns the result, or throws if the model has no method that fits the call.
graph::Value* insert_model_call(graph::Node* call, const std::string& callee, const Model& model,
                                const std::string& slot);

}  // namespace kiln::wrap
