#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <kiln/onnx/graph.hpp>

#include "emit/name_table.hpp"

namespace kiln::onnx {

/// The graph of an export. It keeps an index of who computes and who reads each value, so that an edit costs time in
/// proportion to what it touches. Weights stay where the model has them, and copies share them.
class ModelGraph final : public Graph {
 public:
  ModelGraph(std::int64_t opset, std::map<std::string, std::int64_t> custom_opsets, NameTable names, Body main);
  ModelGraph(const ModelGraph& other);
  ModelGraph& operator=(const ModelGraph&) = delete;

  std::int64_t opset() const override { return opset_; }
  const Body& main() const override { return main_; }
  std::vector<const Node*> nodes() const override;
  Values weights() const override;

  std::string name_of(const Value& value) const override { return names_.find(value); }
  const Node* producer(const Value& value) const override;
  std::vector<const Node*> readers(const Value& value) const override;
  const Node* owner(const Node& node) const override { return place_of(node).owner; }
  bool is_output(const Value& value) const override { return value.exists() && outputs_.contains(value.facts().name); }
  bool can_read(const Node& node, const Value& value) const override;

  Values build_before(const Node& node, const std::function<Values()>& build) override;
  Values build_after(const Node& node, const std::function<Values()>& build) override;
  void replace(const Value& value, const Value& replacement) override;
  const Node& insert_before(const Node& node, Node added) override;
  void update(const Node& node, const std::function<void(Node&)>& change) override;
  void set_weight(const Value& weight, const Value& other) override;
  void remove_if_unused(const Node& node) override;
  void remove_unused() override;

  /// Runs a rewrite or another edit, and removes what that leaves unused. A failure becomes an Error that has the name.
  void edit(const std::string& name, const std::function<void(Graph&)>& change);

  const NameTable& names() const { return names_; }
  /// The version of each other domain, which is 1 unless the pipeline gives it.
  const std::map<std::string, std::int64_t>& custom_opsets() const { return custom_opsets_; }
  bool is_read(const std::string& name) const { return readers_.contains(name); }
  /// The nodes of the file by operator, with those that hold its constants.
  std::map<std::string, std::int64_t> operators() const;

  /// What stands for a value, and the last rewrite that replaced it, if one did.
  struct Successor {
    std::string name;
    std::string rewrite;
    bool is_in_main = true;
  };
  /// Nothing unless the graph still computes and reads the value of this name, or its replacement.
  std::optional<Successor> successor_of(const std::string& name) const;

 private:
  using Position = std::list<Node>::iterator;

  struct Place {
    Body* body;
    const Node* owner;
    Position position;
    std::uint64_t rank = 0;  ///< It rises along a body, with gaps for new nodes.
    std::size_t serial = 0;  ///< It keeps the order of a value's readers the same in every run.
  };
  struct Definition {
    const Body* body;
    const Node* node;  ///< Null for an input.
    Value value;
  };

  const Place& place_of(const Node& node) const;
  const Definition* definition_of(const Value& value) const;
  bool is_used(const Node& node) const;
  void require_operands(const Node& node) const;

  void index(Body& body, const Node* owner);
  void index(Place place);
  void rank_among_neighbours(Body& body, Position position);
  void link(Node& node);
  void unlink(const Node& node);
  void define(const Definition& definition);
  void forget_reader(const std::string& name, const Node& reader);

  const Node& insert(const Place& neighbour, Position before, Node node);
  Values build_at(const Node& node, Position before, const std::function<Values()>& build);
  void erase(const Node& node);
  void sweep(Body& body);

  std::int64_t opset_;
  std::map<std::string, std::int64_t> custom_opsets_;
  NameTable names_;
  Body main_;
  std::string editor_;  ///< The name of the edit that is running.
  std::unordered_map<std::string, Successor> successors_;

  std::unordered_map<const Node*, Place> places_;
  std::unordered_map<std::string, Definition> definitions_;
  std::unordered_map<std::string, std::map<std::size_t, Node*>> readers_;  ///< By serial. None is empty.
  std::unordered_set<std::string> outputs_;
  std::size_t next_serial_ = 0;
};

}  // namespace kiln::onnx
