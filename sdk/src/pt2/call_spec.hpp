#pragma once

#include <string>
#include <vector>

#include "pt2/importer.hpp"

namespace kiln::pt2 {

/// A nest of tuples, lists and dictionaries whose leaves are arguments of the graph.
struct Tree {
  enum class Kind : std::uint8_t { Leaf, Tuple, List, Dict };
  Kind kind = Kind::Leaf;
  json key;  ///< Its index, key or name in its parent.
  json leaf;
  std::vector<Tree> members;
  Names fields;  ///< Those of a named tuple.
};

/// One layer's `forward` within the exported graph.
struct CallSpec {
  std::vector<Tree> arguments;
  Tree result;
  std::vector<const json*> nodes;
};

/// A layer's call comes from its preserved signature or, where that is unambiguous, from the nodes that it made.
CallSpec find_call(const Program& program, const std::string& layer);

struct Leaf {
  std::string name;    ///< As a pipeline names it: "batch.ids".
  std::string python;  ///< The same, with a named tuple's members under their fields, as in a guard.
  json argument;
};
std::vector<Leaf> leaves_of(const std::vector<Tree>& arguments);

c10::TypePtr type_of(const Tree& tree);

/// Takes a value apart as the tree says, and calls `visit` with each leaf.
void unpack(graph::Graph& graph, const Tree& tree, Value* value, const std::function<void(const json&, Value*)>& visit);
Value* pack(Importer& importer, const Tree& tree);

}  // namespace kiln::pt2
