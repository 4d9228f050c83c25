#pragma once

// A model's methods as TorchScript graphs. That form is deprecated upstream, so its types appear only here and in
// kiln/graph/. Include these headers only to work on graphs.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <kiln/graph/encoding.hpp>
#include <kiln/graph/nodes.hpp>
#include <kiln/model/model.hpp>

namespace kiln::graph {

/// A copy of an entry point's graph, with calls inlined and rewrites applied. Its first input is the whole model.
std::shared_ptr<Graph> of(const Model& model, const EntryPoint& entry);

/// The same for the entry point and the model's other methods, and for the layers whose weights those do not read.
std::vector<std::shared_ptr<Graph>> methods_of(const Model& model, const EntryPoint& entry);

/// The model as a TorchScript module that shares its weights and bakes no device in.
torch::jit::Module to_module(const Model& model, const EntryPoint& entry);

/// The module that a TorchScript file held. A change to it shows in every model that came from that load.
torch::jit::Module as_loaded(const Model& model);

/// A TorchScript module as a model.
Model from_module(const torch::jit::Module& module);

/// The value of an attribute that is no weight, by its dotted name. None if there is no such attribute.
c10::IValue attribute_of(const Model& model, const std::string& name);

/// Is shown a tensor while the model runs.
using Probe = std::function<void(const at::Tensor&)>;
/// Asks for a tensor to be shown to a probe whenever the run is about to reach a node.
using PlaceProbe = std::function<void(Node* before, Value* tensor, Probe probe)>;

/// Runs an example with the probes that `place` puts in its graph, and returns its outputs.
c10::IValue observe(const Model& model, const Example& example,
                    const std::function<void(Graph&, const PlaceProbe&)>& place);

}  // namespace kiln::graph
