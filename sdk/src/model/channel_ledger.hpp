#pragma once

#include <map>
#include <optional>
#include <set>

#include <kiln/graph.hpp>
#include <kiln/model/channels.hpp>

namespace kiln::channels {

/// What a run showed of one tensor.
struct Glimpse {
  std::vector<std::int64_t> sizes;
  std::vector<at::Tensor> lines;  ///< For each axis, the values along it where all other indices are 0.

  std::int64_t rank() const { return std::ssize(sizes); }
};

/// A tensor that has channels along one axis.
struct Track {
  std::int64_t axis = 0;
  Channels channels;
  at::Tensor is_constant;  ///< For each, whether it holds one value everywhere, whatever the model is given.
};

/// What is known so far of a graph's tensors, and which channels have turned out to be one.
class Ledger {
 public:
  /// `graph` is a copy of the model's.
  Ledger(graph::Graph& graph, const Model& model, const Example& example);

  const Glimpse* glimpse(const graph::Value* tensor) const;
  const Track* track(const graph::Value* tensor) const;
  void note(const graph::Value* tensor, Track track);
  /// For each channel of a tracked tensor, its constant value or NaN.
  at::Tensor constants(const graph::Value* tensor) const;

  Channels fresh(std::int64_t count);
  /// The same for each use of a weight.
  Channels along(const Weight& weight, std::int64_t axis, std::int64_t count);
  void unite(const Channels& some, const Channels& others);
  void pin(const Channels& channels, const std::string& reason);
  /// Pins the channels along each axis of a weight.
  void pin(const Weight& weight, const std::string& reason);

  /// Gives each set of united channels one number, and the map their obstacles.
  void finish(ChannelMap& map);

 private:
  std::size_t root_of(std::size_t channel);

  std::map<const graph::Value*, Glimpse> glimpses_;
  std::map<const graph::Value*, Track> tracks_;
  std::set<const graph::Value*> overwritten_;
  std::map<std::string, std::map<std::pair<std::int64_t, std::int64_t>, Channels>> axes_;
  Channels parents_;
  Names obstacles_;
};

/// Follows the channels through a node that has no filters of its own. Nothing if it mixes them, or is not known.
/// Where the node states their number, that is added to `counts`, with no position yet.
std::optional<Track> follow(graph::Node* node, Ledger& ledger, std::vector<ChannelMap::Count>& counts);

}  // namespace kiln::channels
