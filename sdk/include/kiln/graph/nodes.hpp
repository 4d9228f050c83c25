#pragma once

// Reading and editing the nodes of a TorchScript graph whose first input is the whole model.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/ir.h>

#include <kiln/support/text.hpp>

namespace kiln::graph {

using torch::jit::Block;
using torch::jit::Graph;
using torch::jit::Node;
using torch::jit::Value;

/// Every node in order, nested ones included. The list stays valid as nodes are added.
std::vector<Node*> nodes(Graph& graph);

/// An ATen operator's name without its namespace, such as "linear". Empty for any other node.
std::string_view aten_name(const Node* node);

/// The layer whose code made the node.
std::string layer_of(const Node* node);

/// "file.py:12" for the user's line that made the node, or nothing.
std::string source_of(const Node* node);

/// A node for messages, such as "`aten::view` in layer `head` (model.py:12)"
std::string describe(const Node* node);

/// The dotted name of the weight, layer or other attribute that a value reads.
std::optional<std::string> attribute_name(const Value* value);
/// The same for a node, if it is the one that reads it.
std::optional<std::string> attribute_read_by(const Node* node);

/// Reads a weight or other attribute at the insertion point.
Value* insert_attribute(Graph& graph, const std::string& name, const c10::TypePtr& type = c10::TensorType::get());

/// Inserts an operator such as "aten::add", choosing its overload by the arguments.
Value* insert(Graph& graph, const char* name, at::ArrayRef<torch::jit::NamedValue> arguments,
              at::ArrayRef<torch::jit::NamedValue> keywords = {});

/// An operator's argument by its name in the schema, or null.
Value* argument(const Node* node, std::string_view name);
/// The same, if it is a constant.
std::optional<c10::IValue> constant_argument(const Node* node, std::string_view name);
/// Replaces an argument, which the operator must have.
void set_argument(Node* node, std::string_view name, Value* value);

/// The items of a list of integers, where they are constants.
std::vector<std::optional<std::int64_t>> constant_ints(const Value* list);

/// A value as it was before any casts between floating-point types.
Value* before_casts(Value* value);

/// Whether a use needs only the shape, type or device of a tensor.
bool reads_only_metadata(const torch::jit::Use& use);

/// Inserts a constant, with the type that the code around it was compiled for.
Value* insert_value(Graph& graph, const c10::IValue& value, const c10::TypePtr& type);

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

}  // namespace kiln::graph
