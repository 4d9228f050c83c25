#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include <kiln/graph.hpp>
#include <kiln/onnx/call.hpp>

#include "emit/graph_builder.hpp"
#include "prepare/merge.hpp"
#include "prepare/operators.hpp"
#include "prepare/state.hpp"
#include "prepare/watch.hpp"
#include "prepare/weights.hpp"

namespace kiln::onnx {

/// A tensor of the model that is also a value of the ONNX graph.
struct MatchedTensor {
  Place place;
  std::string value;
  const graph::Node* node;
};

/// For an operand or a result of a node, the values that stood for it: one for each time that the node was lowered.
using Translations = std::map<std::pair<const graph::Node*, const graph::Value*>, Names>;

/// A node that could not be exported.
struct Problem {
  std::string operator_name;
  std::string cause;
  std::string place;
  bool needs_later_opset = false;
};

/// Walks an inlined graph once, on terms instead of tensors. For each node it reads the operands functionally, folds
/// the node if they are constants and lowers it if not, and so learns the types and ranks that the next node needs.
class Evaluator {
 public:
  struct Setting {
    const Model& model;
    const Example& example;
    const Table& table;
    bool folds_tensors = true;
    std::function<void(const std::string&)> warn;
    std::set<const graph::Node*> noted;  ///< Those whose `translations` are wanted.
  };

  Evaluator(Setting setting, GraphBuilder& builder) : setting_(std::move(setting)), builder_(builder) {}

  /// The graph's output on these arguments, after the model itself. Meaningless if there are problems.
  IValue run(graph::Graph& graph, const IValues& arguments);

  const std::vector<Problem>& problems() const { return problems_; }
  Names kept_between_calls() const { return state_.kept_between_calls(); }
  const std::vector<MatchedTensor>& matched_tensors() const { return matched_tensors_; }
  const Translations& translations() const { return translations_; }

 private:
  IValues run_block(graph::Block* block, const IValues& inputs);
  IValues values_at(c10::ArrayRef<graph::Value*> values) const;
  /// Records a failure, and gives unknown results so that the walk finds the other failures too.
  IValues attempt(graph::Node* node, const IValues& inputs);
  IValues run_straight(graph::Node* node, const IValues& inputs);
  void report(const graph::Node* node, const std::exception& error);

  // structure.cpp
  std::optional<IValues> run_structural(graph::Node* node, const IValues& inputs);
  IValue item_of(const Term& sequence, const Value& index);
  IValues unpack_list(const IValue& list, std::size_t count);
  IValues access_attribute(graph::Node* node, const IValues& inputs);
  IValues run_container_operator(graph::Node* node, const IValues& inputs);

  // evaluator.cpp
  IValues run_operator(graph::Node* node, const IValues& inputs);
  IValue as_views(graph::Node* node, const Functional& functional, const IValues& inputs, const IValues& operands,
                  const IValue& result);
  void note_translations(const graph::Node* node, const IValues& operands, const IValues& results);
  Call::Site site_of(graph::Node* node);
  std::optional<Value::Facts> observed(const graph::Value* result);

  // encoded_layers.cpp
  /// The result of a linear layer or a lookup that its weight's encoding computes. It does not exist for other nodes.
  Value run_encoded_layer(graph::Node* node);
  void encode_bias_of_convolution(const graph::Node* node, IValues& operands);

  // choices.cpp
  /// The side of a choice that is known to hold here, or else the value itself.
  IValue resolved(const IValue& value) const;
  IValue all_resolved(const IValue& value) const;
  IValues run_choosing(graph::Node* node, const IValues& inputs);
  IValues run_on_each_side(graph::Node* node, const Value& condition, bool may_be_ruled_out);
  IValue as_output(const IValue& leaf);
  IValues elements_and_sizes(const IValue& tensor);

  // control_flow.cpp
  /// Builds each path of a branch, and gives what stands for their results.
  IValues fork(const Value& condition, const Effects& effects, const std::function<IValues(bool truth)>& path);
  IValues run_if(graph::Node* node, const IValue& condition);
  IValues run_loop(graph::Node* node, const IValues& inputs);
  IValues run_first_step_apart(graph::Node* node, const Value& steps, const Value& goes_on, std::int64_t done,
                               const IValues& carried);
  IValues run_dynamic_loop(graph::Node* node, const Value& steps, const Value& goes_on, std::int64_t done,
                           const IValues& carried);
  IValues search_for_problems(graph::Node* node);
  Effects effects_of(graph::Node* node);
  void inside(const GraphBuilder::SubgraphPtr& subgraph, const std::function<void()>& work);

  Setting setting_;
  GraphBuilder& builder_;
  Aliases aliases_;
  Weights weights_{setting_.model, aliases_};
  std::unordered_map<const graph::Value*, IValue> values_;
  State state_{aliases_};
  bool has_started_ = false;
  int subgraph_depth_ = 0;

  std::vector<Problem> problems_;
  std::vector<MatchedTensor> matched_tensors_;
  Translations translations_;
  std::optional<std::map<Place, Value::Facts>> observations_;
};

}  // namespace kiln::onnx
