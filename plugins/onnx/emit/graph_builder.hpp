#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <kiln/onnx/builder.hpp>

#include "emit/draft.hpp"

namespace kiln::onnx {

/// An output of the model, with the names that its dimensions are to have.
struct NamedOutput {
  std::string name;
  Value value;
  std::map<std::int64_t, std::string> axes;
};

/// Builds the graph of a model. A repeated operation is computed once.
class GraphBuilder : public Builder {
 public:
  /// The body of an `If` or a `Loop`.
  struct Subgraph;
  using SubgraphPtr = std::shared_ptr<Subgraph>;

  /// `custom_opsets` gives the version of any other domain that is not to have version 1.
  static std::unique_ptr<GraphBuilder> create(std::int64_t opset, std::map<std::string, std::int64_t> custom_opsets);

  /// New nodes are named after this layer.
  virtual void set_layer(const std::string& layer) = 0;

  /// An input of the graph that nodes now go to. A subgraph's inputs need no names.
  virtual Value add_input(Value::Facts facts) = 0;
  virtual SubgraphPtr new_subgraph() = 0;
  /// Sends the nodes that `work` adds to a subgraph.
  virtual void inside(const SubgraphPtr& subgraph, const std::function<void()>& work) = 0;
  virtual void set_outputs(const SubgraphPtr& subgraph, const Values& outputs) = 0;
  /// Adds an operation that has subgraphs, by the names of its attributes. It must give its `results`.
  virtual Values add_with(const Operation& operation, const std::map<std::string, SubgraphPtr>& subgraphs) = 0;

  virtual Draft finish(const std::vector<NamedOutput>& outputs) = 0;
};

}  // namespace kiln::onnx
