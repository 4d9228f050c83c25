#pragma once

// Putting models in the places of a scripted model's layers, with a say in how each call is made.

#include <functional>
#include <string>
#include <vector>

#include <kiln/graph.hpp>
#include <kiln/model/compose.hpp>

namespace kiln::graph {

/// Inserts what stands for a `prim::CallMethod` on a placeholder, or on a layer within one, and returns its result.
/// `layer` is the dotted name of what is called. It runs whenever a graph is made, so it must own what it uses.
using Connect = std::function<Value*(Node* call, const std::string& layer)>;

/// The scripted model `outer` with each of `parts` in the place of the layer of that name.
Model compose(const Model& outer, const NamedModels& parts, Connect connect);

/// Inserts a call of a part that has the name `place`, with a value for each argument, and returns its result.
Value* insert_call(Graph& graph, const std::string& place, const Model& part, const EntryPoint& entry,
                   std::vector<Value*> arguments);

}  // namespace kiln::graph
