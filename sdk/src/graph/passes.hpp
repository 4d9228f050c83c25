#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include <kiln/graph/nodes.hpp>
#include <kiln/support/error.hpp>

namespace kiln::graph {

/// A graph whose first input is the whole model, and the names and defaults of its other inputs.
struct Method {
  std::shared_ptr<Graph> graph;
  std::vector<c10::Argument> arguments;
};

torch::jit::ScopePtr layer_scope(const std::string& layer);
bool was_traced(const Node* node);

/// The value of an attribute, by its dotted name.
c10::IValue attribute_of(const torch::jit::Module& root, const std::string& name);

/// Inserts what stands for a call to a layer's method, and returns its result. Null leaves the call to be inlined.
using CallSubstitute = std::function<Value*(Node* call, const std::string& callee)>;

/// A layer's method with its calls and hooks inlined, and each node marked with its layer.
Method inline_method(const torch::jit::Module& root, const std::string& layer, const std::string& name,
                     const CallSubstitute& substitute = {});

/// Makes each layer read a tied weight under its own name, whichever name the capture happened to use. Each
/// of `ties` has the names of one tensor.
void localise_ties(Graph& graph, const std::vector<Names>& ties);

/// Folds what is constant, short of tensors, and drops dead code.
void simplify(Graph& graph);

/// Turns the flags and numbers that the graph reads from the model, and never writes, into constants.
/// `training` overrides the flags of that name. Returns whether there were any.
bool fold_attributes(Graph& graph, const torch::jit::Module& root, std::optional<bool> training);

/// Makes `layer` the graph's first input, and names relative to it.
void reroot(Graph& graph, const std::string& layer);

/// Replaces the devices that a capture baked in by that of the inputs. Returns whether there were any.
/// `spared` is a device that may stay.
bool free_devices(Graph& graph, std::optional<c10::Device> spared);

/// Saving a trace turns the 0.5 of `mask * 0.5` into a float64 tensor, which widens the result. This turns it back.
void restore_numbers(Graph& graph);

/// The attributes that the graph may write into.
std::set<std::string> written_attributes(Graph& graph);

}  // namespace kiln::graph
