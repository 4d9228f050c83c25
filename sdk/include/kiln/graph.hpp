#pragma once

// The only public header with TorchScript's types, which are deprecated upstream. Include it only to work on graphs.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/ir.h>

#include <kiln/model/model.hpp>

namespace kiln::graph {

using torch::jit::Block;
using torch::jit::Graph;
using torch::jit::Node;
using torch::jit::Value;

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

/// Every node in order, nested ones included. The list stays valid as nodes are added.
std::vector<Node*> nodes(Graph& graph);

/// An ATen operator's name without its namespace, such as "linear". Empty for any other node.
std::string_view aten_name(const Node* node);

/// The layer whose code made the node.
std::string layer_of(const Node* node);

/// "file.py:12" for the user's line that made the node, or nothing.
std::string source_of(const Node* node);

/// "`aten::view` in layer `head` (model.py:12)"
std::string describe(const Node* node);

/// The dotted name of the weight, layer or other attribute that a value reads.
std::optional<std::string> attribute_name(const Value* value);
/// The same for a node, if it is the one that reads it.
std::optional<std::string> attribute_read_by(const Node* node);

/// The value of an attribute that is no weight, by its dotted name. None if there is no such attribute.
c10::IValue attribute_of(const Model& model, const std::string& name);

/// Reads a weight or other attribute at the insertion point.
Value* insert_attribute(Graph& graph, const std::string& name, const c10::TypePtr& type = c10::TensorType::get());

/// Inserts an operator such as "aten::add", choosing its overload by the arguments.
Value* insert(Graph& graph, const char* name, at::ArrayRef<torch::jit::NamedValue> arguments,
              at::ArrayRef<torch::jit::NamedValue> keywords = {});

/// An operator's argument by its name in the schema, or null.
Value* argument(const Node* node, std::string_view name);
/// The same, if it is a constant.
std::optional<c10::IValue> constant_argument(const Node* node, std::string_view name);
void set_argument(Node* node, std::string_view name, Value* value);

/// The items of a list of integers, where they are constants.
std::vector<std::optional<std::int64_t>> constant_ints(const Value* list);

/// A value as it was before any casts between floating-point types.
Value* before_casts(Value* value);

/// While it lives, new nodes go beside a node and belong to its layer.
class Beside {
 public:
  enum class Side : std::uint8_t { Before, After };
  explicit Beside(Node* node, Side side = Side::Before)
      : place_(side == Side::Before ? node : node->next()), scope_(*node->owningGraph(), node->scope()) {}

 private:
  torch::jit::WithInsertPoint place_;
  torch::jit::WithCurrentScope scope_;
};

using Probe = std::function<void(const at::Tensor&)>;
/// Asks for a tensor to be shown to a probe whenever the run is about to reach a node.
using PlaceProbe = std::function<void(Node* before, Value* tensor, Probe probe)>;

/// Runs an example with the probes that `place` puts in its graph.
void observe(const Model& model, const Example& example, const std::function<void(Graph&, const PlaceProbe&)>& place);

}  // namespace kiln::graph
