#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "pt2/call_spec.hpp"
#include "pt2/reasoning.hpp"

namespace kiln::pt2 {

/// A condition that the inputs of an exported graph must meet.
struct Guard {
  /// Guards are checked in this order. Those that were written into the graph have the best messages.
  enum class Kind : std::uint8_t { Rank, Written, FixedSize, Size };

  Kind kind{};
  Formula condition;  ///< Of variables such as "x.size(0)".
  std::string message;
};

/// Everything that a program says of the sizes of one call's inputs: in their shapes, in ranges, in Python text, and in
/// assertions. What follows from export's own assumption that each dynamic size is at least 2 is left out.
class Guards {
 public:
  Guards(const Program& program, const CallSpec& call, bool is_whole_model);

  const std::vector<Guard>& all() const { return guards_; }
  /// Whether a node is an assertion that these stand for.
  bool replace(const json* node) const { return assertions_.contains(node); }

  /// Makes a graph refuse other inputs. `values` are those of the call's leaves.
  void insert(graph::Graph& graph, const Values& values) const;

 private:
  /// Where a variable comes from: a leaf itself, or a function of it such as `aten::size`.
  struct Reading {
    std::size_t leaf = 0;
    const char* function = nullptr;
    std::optional<std::int64_t> dimension;
  };
  struct Size {
    Formula variable;
    std::string description;
    const json* recorded = nullptr;
  };

  std::vector<Size> read_leaves();
  void add_size(const Size& size);
  void add_derived_size(const Size& size);
  void add_from_python(const std::string& python, std::vector<Formula>& stated) const;
  void add_assertions(const CallSpec& call, std::vector<Formula>& stated);
  void add_ranges(const std::vector<Formula>& stated);
  void add_bound(const Formula& bound);
  void add_relaxed(const Formula& stated);
  Value* insert(graph::Graph& graph, const Formula& formula, const Values& values) const;

  const Program& program_;
  std::vector<Leaf> leaves_;
  std::map<std::string, Reading> readings_;
  std::map<std::string, Formula> from_python_;  ///< Each variable, by the paths that guards give it.
  // Export reasons on symbols, and a run has only the variables.
  std::map<std::string, Formula> in_symbols_;
  std::map<std::string, Formula> in_variables_;
  std::map<std::string, std::pair<std::string, Dimension>> first_sizes_;  ///< Where each symbol first is, in words.
  Ranges assumed_;                                                        ///< By export, and not checked.
  Ranges checked_;
  std::set<const json*> assertions_;
  std::vector<Guard> guards_;
};

}  // namespace kiln::pt2
