#pragma once

// What a stage works on while it runs: the model, its examples, and the means to report and to hand things on.

#include <any>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <kiln/data/drift.hpp>
#include <kiln/data/examples.hpp>
#include <kiln/data/outputs.hpp>
#include <kiln/model/model.hpp>
#include <kiln/stage/check.hpp>
#include <kiln/stage/events.hpp>
#include <kiln/stage/stage.hpp>

namespace kiln {

/// A typed name under which one stage hands something to later ones.
template <class T>
struct Slot {
  const char* name;
  /// If so, it is emptied after any later stage that does not preserve the outputs. Declare it with `derives`.
  bool derives_from_model = false;
};

/// The model as one stage left it.
struct State {
  std::string stage;
  Effect effect{};
  Model model;
  bool reduces_precision = false;  ///< Whether the stage made it compute in int8 or a 16-bit type.
};

/// The pipeline as one stage sees it. The engine gives each target its own, and they share the weights.
class Context {
 public:
  virtual ~Context() = default;

  // The model.

  /// The model as the stages so far have left it. Throws if none has been loaded.
  virtual const Model& model() const = 0;
  /// Hands a changed copy of the model on.
  virtual void set_model(Model model) = 0;
  /// The model with no approximation applied. Drift is measured from it.
  virtual const Model& reference() const = 0;
  /// The states since the model was loaded, oldest first. The running stage is not yet among them.
  virtual const std::vector<State>& history() const = 0;
  /// Whether an earlier stage has approximated the model.
  bool is_approximate() const;
  /// Does `Model::release_memory` for every state, before something large is loaded.
  void release_memory() const;

  // The call that is exported.

  /// The call that the pipeline exports, whichever stage chooses it.
  virtual const EntryPoint& entry_point() const = 0;
  /// Whether the pipeline or the model file says enough to run the entry point.
  virtual bool has_examples() const = 0;
  /// The calls to verify it on. The first use runs the model. Throws, with the way out, if there are none.
  virtual const Examples& examples() const = 0;
  /// The model, or another of its states, with only the entry point, and with the arguments that no input gives fixed.
  Model specialised(const Model& state) const;
  /// The pipeline's seed, from which everything random should follow.
  virtual std::uint64_t seed() const = 0;

  // Drift.

  /// The calls on which drift is measured.
  virtual DriftSamples drift_samples() const = 0;
  /// The real rows that a stage calibrated on, where they stand in for generated or captured examples. Otherwise null.
  virtual const Example* calibration_rows() const = 0;
  /// How far the approximations so far have moved the outputs.
  Distance drift() const;
  /// Logs that, and adds it to the stage's metrics. The engine does so after each stage that approximates.
  void report_drift() const;

  // Copies, for work that later stages are not to see.

  /// A copy that exports another call. That has the inputs that the model file records for it, unless the entry point
  /// names some of the pipeline's. Throws if a stage has narrowed the model to one call.
  virtual std::unique_ptr<Context> for_entry_point(const EntryPoint& entry) const = 0;
  /// A copy in which a stage of this name has approximated the model as `approximation`.
  virtual std::unique_ptr<Context> approximated(const std::string& stage, Model approximation) const = 0;

  // Files.

  /// Maps files, and records each as a source of the run, so that the job is out of date once one changes.
  virtual FileOpener files() const = 0;
  /// Throws, with the status TryLater, if a source has changed since it was opened. Call it just before publishing.
  virtual void require_unchanged_sources() const = 0;

  // For later runs. They share it if they have the same binaries, model file and stages, whatever their weights.

  /// Whether the run has a state in which to keep anything.
  virtual bool can_remember() const = 0;
  /// The line that such a run last noted under a topic. It is empty if there is none, and under `--force`.
  virtual std::string recall(const std::string& topic) const = 0;
  /// Notes a line. It may be lost or damaged at any time, so that must cost only time.
  virtual void remember(const std::string& topic, const std::string& line) const = 0;

  // For later stages.

  /// Fills a slot, in place of what it held.
  template <class T>
  void put(const Slot<T>& slot, T value) {
    fill_slot(slot.name, std::move(value), slot.derives_from_model);
  }
  /// What a slot holds, or null.
  template <class T>
  const T* find(const Slot<T>& slot) const {
    return std::any_cast<T>(find_slot(slot.name));
  }
  /// Has each later `save` pass the check.
  virtual void add_check(Check check) = 0;
  /// The checks of the earlier stages, in order. A stage that publishes must run them.
  virtual const std::vector<Check>& checks() const = 0;

  // For the user.

  /// Logs a detail, which only `--verbose` shows.
  void debug(std::string text) const { notify(event::Message{Level::Debug, std::move(text)}); }
  /// Logs what the stage did.
  void info(std::string text) const { notify(event::Message{Level::Info, std::move(text)}); }
  /// Logs a warning, which also goes in the report, and is repeated while the job stays up to date.
  void warn(std::string text) const { notify(event::Message{Level::Warning, std::move(text)}); }
  /// Says what the stage is at. `total` is zero where the amount of work is unknown.
  void progress(std::string task, std::uint64_t done = 0, std::uint64_t total = 0) const {
    notify(event::Progress{std::move(task), done, total});
  }
  /// Adds a figure to the stage's entry in the report.
  void metric(std::string name, Literal value) const { notify(event::Metric{std::move(name), std::move(value)}); }
  /// Prints a listing if `--print-after` has this name, which `Review::shows` must have announced. A stage that shows
  /// one under its own name replaces the listing of the model.
  virtual void show(const std::string& name, const std::function<Names()>& listing) const = 0;
  /// Tells the log and the report of any event.
  virtual void notify(const Event& event) const = 0;
  /// Whether anyone reads the `sha256` of a published artifact.
  virtual bool wants_sha256() const = 0;

 protected:
  Context() = default;
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;

 private:
  virtual void fill_slot(const std::string& name, std::any value, bool derives_from_model) = 0;
  virtual const std::any* find_slot(const std::string& name) const = 0;
};

}  // namespace kiln
