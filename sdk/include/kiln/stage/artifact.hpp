#pragma once

// A written file or folder as checks and verification see it. A `Format` provides one.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <kiln/data/examples.hpp>
#include <kiln/data/selection.hpp>
#include <kiln/files/datum.hpp>

namespace kiln {

class GraphHash;

/// Written bytes, opened again in the runtime that will serve them.
class Artifact {
 public:
  virtual ~Artifact() = default;

  /// The runtime's name, version and device.
  virtual std::string runtime() const = 0;
  /// The entry point's outputs, given a value for each argument of the saved model's signature.
  virtual c10::IValue run(const std::vector<c10::IValue>& arguments) const = 0;
  /// The weights as they are read back. A format that renamed or encoded them gives them as the model has them: under
  /// the names of `decoded_state_dict`, and decoded from the stored parts.
  virtual NamedTensors weights() const = 0;

  /// One call, with whatever a server would do only once already done. For timing.
  virtual std::function<void()> prepare(const std::vector<c10::IValue>& arguments) const {
    return [this, arguments] { run(arguments); };
  }

  /// The calls to verify it on, if its dynamic axes are not the pipeline's.
  virtual const Examples* examples() const { return nullptr; }
  /// Whether its runtime rounds reduced types and draws random numbers as LibTorch does.
  virtual bool computes_as_libtorch() const { return true; }
  /// The model without its own rounding of activations, if it has any that no stage has declared. The file may be twice
  /// as far from the model as this is.
  virtual const Model* unrounded_model() const { return nullptr; }
  /// The same bytes, opened so that they compute in float where the runtime would round activations that the model does
  /// not. If there are such, the error is measured on these, and the drift on the artifact itself.
  virtual const Artifact* in_float() const { return nullptr; }
  /// A run with the values by which it decided, if it can show them. A detector's file is then right wherever it breaks
  /// a near tie, and can be verified on an image in which it finds nothing.
  virtual std::optional<Transcript> transcript(const Example& /*example*/) const { return std::nullopt; }
  /// Adds all of the written bytes that bear on its outputs, and returns true. The same graph with other weights then
  /// needs a shorter proof.
  virtual bool add_to(GraphHash& /*hash*/) const { return false; }
  /// Where its values first leave the model's by more than `tolerance`, if it can tell. Asked only after a failure.
  virtual std::string first_difference(const Example& /*example*/, double /*tolerance*/) const { return {}; }
};

}  // namespace kiln
