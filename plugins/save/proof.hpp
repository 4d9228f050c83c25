#pragma once

#include <string>

#include <kiln/kiln.hpp>

namespace kiln::save {

/// What earlier runs have proved of the graph that an artifact holds.
class KnownGraph {
 public:
  /// With an empty `format`, nothing is recalled or remembered.
  KnownGraph(const Context& context, const std::string& format, double tolerance);

  /// Whether some graph of this architecture has passed, so that this one is likely to be known.
  bool is_likely() const { return !proven_.empty(); }
  /// Whether the artifact has that very graph, and exactly the weights of the model.
  bool holds(const Artifact& artifact);
  /// Notes that the artifact last given to `holds` has passed the full proof.
  void note_proof() const;
  /// Notes that it has failed a proof. If other weights pass, they matter to this graph, so it never counts as known.
  void note_failure() const;

 private:
  std::string topic_of_failure() const { return "a failure of " + topic_ + hash_; }
  std::string reason_for_full_proof() const;

  const Context& context_;
  std::string topic_;
  std::string proven_;
  std::string hash_;  ///< Empty if the format cannot tell its graph.
};

}  // namespace kiln::save
