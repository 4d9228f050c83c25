#pragma once

// PEFT wraps or copies a layer, and a merge changes a weight. The graph shows where those come to the same.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>

namespace kiln::load_checkpoint {

class LayerUses {
 public:
  LayerUses(const Model& model, const EntryPoint& entry);

  /// Throws unless `layer` alone computes with the weight, and does so as LoRA's own layers compute with theirs.
  void require_mergeable(const std::string& weight, const std::string& layer) const;

  /// Gives each weight its value. One that is tied to others is untied from those that are to differ.
  void set_apart(Model& model, const std::map<std::string, at::Tensor>& values) const;

 private:
  void require_used_by_owners(const std::string& tie, const Names& owners) const;
  void require_plain_layer(const std::string& layer) const;

  Model model_;
  std::vector<std::shared_ptr<graph::Graph>> methods_;
  std::multimap<std::string, const graph::Node*> users_by_tie_;
  std::multimap<std::string, const graph::Node*> nodes_by_layer_;
};

}  // namespace kiln::load_checkpoint
