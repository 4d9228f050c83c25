#pragma once

// The ONNX graph of an exported model, for plugins to read and to edit.

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/onnx/builder.hpp>
#include <kiln/support/text.hpp>

namespace kiln::onnx {

/// Says where a node came from.
struct Origin {
  std::string layer;                    ///< The dotted name of the layer, which is empty for the model's own code.
  std::function<std::string()> locate;  ///< Looks up the source line, for as long as the graph lives.
  std::string rewrite;                  ///< The rewrite that added the node, if one did.

  /// Gives "model.py:12" for the user's line, or nothing. It searches the model's sources, so it is not free.
  std::string source() const { return locate ? locate() : ""; }
};

struct Node;

/// Holds the nodes of the main graph, of a branch of an `If`, or of the body of a `Loop`, in an order that can run.
struct Body {
  std::string name;  ///< "main", or the attribute that it is, such as "then_branch".
  Values inputs;
  std::list<Node> nodes;
  Values outputs;  ///< Each is the result of an `Identity` of its own, which gives it its name.
};

/// One use of an operator. A constant is no node, but a value among the inputs of those that read it.
struct Node {
  std::string op;      ///< The operator, such as "MatMul".
  std::string domain;  ///< It is empty for the standard operators.
  std::string name;    ///< Runtimes quote it in their errors and profiles.
  Values inputs;       ///< An optional input that is left out is a value that does not exist.
  Attributes attributes;
  Values outputs;
  /// What the file states of the outputs' types and shapes. Where it is empty, the runtime infers them.
  Values declared;
  std::vector<Body> bodies;
  Origin origin;
  /// The exact form of a quick gate, until the rewrite `exact-gates` has chosen between them. See `Builder::gate`.
  Value exact_form;

  /// Tells whether it is this standard operator.
  bool is(std::string_view standard) const { return domain.empty() && op == standard; }
  /// Gives an attribute that the node states. T is std::int64_t, double, std::string, Ints or a vector of strings.
  template <class T>
  std::optional<T> attribute(std::string_view key) const {
    return find_attribute<T>(attributes, key);
  }
};

/// The graph of a model, with its subgraphs. A reference to a node is valid until that node is removed. An edit
/// throws if a node would read a value before it is computed, and the graph is then of no more use.
class Graph {
 public:
  virtual ~Graph() = default;

  /// Gives the version of the standard operators.
  virtual std::int64_t opset() const = 0;
  /// Gives the main graph, whose inputs and outputs are those of the file.
  virtual const Body& main() const = 0;
  /// Lists every node in order. The nodes of a subgraph come just before the node that owns it.
  virtual std::vector<const Node*> nodes() const = 0;
  /// Lists what the file stores as initializers: the weights, and the constants of more than 64 KiB.
  virtual Values weights() const = 0;

  /// Gives the name of a value in the file, which is empty for a constant that the graph does not hold.
  virtual std::string name_of(const Value& value) const = 0;
  /// Gives the node that computes a value, or null for an input or a constant.
  virtual const Node* producer(const Value& value) const = 0;
  /// Lists each node that reads a value once, including those in subgraphs.
  virtual std::vector<const Node*> readers(const Value& value) const = 0;
  /// Gives the `If` or `Loop` whose subgraph holds a node, or null for a node of the main graph.
  virtual const Node* owner(const Node& node) const = 0;
  /// Tells whether a value is an output of the main graph or of a subgraph.
  virtual bool is_output(const Value& value) const = 0;
  /// Tells whether a value is a constant, or is known before the node runs and in a graph that the node can see.
  virtual bool can_read(const Node& node, const Value& value) const = 0;

  /// Calls `build`, in which `emit` and arithmetic add nodes just before `node`, and returns what it gives. The new
  /// nodes take the layer and the source line of `node`.
  virtual Values build_before(const Node& node, const std::function<Values()>& build) = 0;
  /// Does the same just after `node`, so that the new nodes can read its outputs.
  virtual Values build_after(const Node& node, const std::function<Values()>& build) = 0;
  /// Gives `replacement` to each reader of `value` that comes late enough to read it. An output keeps its name and
  /// the names of its axes. It throws if the two differ in type or in shape.
  virtual void replace(const Value& value, const Value& replacement) = 0;

  // The next three check no types or shapes. They are for edits that must control more than `emit` lets them.

  /// Adds a node as it is given, except that an output whose name is taken gets another.
  virtual const Node& insert_before(const Node& node, Node added) = 0;
  /// Lets `change` alter a node in place. The node must keep its outputs.
  virtual void update(const Node& node, const std::function<void(Node&)>& change) = 0;
  /// Stores another weight under the name of one of `weights()`, and gives it to all readers, whatever its shape.
  virtual void set_weight(const Value& weight, const Value& other) = 0;

  /// Removes a node if nothing reads its outputs, and then does the same for the nodes that it read.
  virtual void remove_if_unused(const Node& node) = 0;
  /// Removes every node and weight that no output needs. The exporter calls it after each rewrite.
  virtual void remove_unused() = 0;
};

/// Gives a value's type and shape, as in "float32[batch, 4]".
std::string describe(const Value& value);
/// Names a node for a message, as in "`Tanh` in layer `head` (model.py:12)".
std::string describe(const Node& node);
/// Gives the graph as text for people, with one line for each node.
Names listing(const Graph& graph);

}  // namespace kiln::onnx
