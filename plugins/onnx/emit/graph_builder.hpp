#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <kiln/onnx/graph.hpp>

#include "emit/name_table.hpp"

namespace kiln::onnx {

/// The model fails on every run that gets this far.
struct Raises : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// An output of the model, with the names that its dimensions are to have.
struct NamedOutput {
  std::string name;
  Value value;
  std::map<std::int64_t, std::string> axes;
};

/// A value of this type and shape that a node computes under a name.
Value computed_as(std::string name, Value::Facts facts);

/// Builds the graph of a model, or the nodes that an edit adds to one. A repeated operation is computed once.
class GraphBuilder : public Builder {
 public:
  /// The body of an `If` or a `Loop`.
  struct Subgraph;
  using SubgraphPtr = std::shared_ptr<Subgraph>;

  /// `edited` is the graph whose values the new nodes may read, if they are for an edit.
  static std::unique_ptr<GraphBuilder> create(std::int64_t opset, NameTable& names, const Graph* edited = nullptr);

  /// New nodes come from here, and are named after its layer.
  virtual void set_origin(Origin origin) = 0;

  /// An input of the graph that nodes now go to. A subgraph's inputs need no names.
  virtual Value add_input(Value::Facts facts) = 0;
  virtual SubgraphPtr new_subgraph() = 0;
  /// A subgraph that runs only where a condition has this truth.
  virtual SubgraphPtr new_branch(const Value& condition, bool truth) = 0;
  /// Whether the graph that nodes now go to can read a value, or the size that a symbol stands for.
  virtual bool is_visible(const Value& value) const = 0;
  virtual bool is_visible(const std::string& symbol) const = 0;
  /// Sends the nodes that `work` adds to a subgraph.
  virtual void inside(const SubgraphPtr& subgraph, const std::function<void()>& work) = 0;
  virtual void set_outputs(const SubgraphPtr& subgraph, const Values& outputs) = 0;
  /// Adds an `If` or a `Loop`, with its subgraphs by the names of their attributes. It must give its `results`.
  virtual Values add_control_flow(Operation operation, const std::map<std::string, SubgraphPtr>& subgraphs) = 0;

  /// The main graph. Every output comes after every check that was assumed.
  virtual Body finish(const std::vector<NamedOutput>& outputs) = 0;
  /// The same for an edit, whose results get no nodes to name them.
  virtual Body finish_part(const Values& results) = 0;
};

}  // namespace kiln::onnx
