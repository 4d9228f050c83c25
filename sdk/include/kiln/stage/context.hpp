#pragma once

#include <any>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <kiln/data/examples.hpp>
#include <kiln/data/outputs.hpp>
#include <kiln/files/datum.hpp>
#include <kiln/model/model.hpp>
#include <kiln/stage/events.hpp>
#include <kiln/stage/stage.hpp>

namespace kiln {

class Artifact;

/// A typed name under which one stage hands something to later ones.
template <class T>
struct Slot {
  const char* name;
  bool derives_from_model = false;  ///< If so, it is emptied when the model changes.
};

/// Everything in the checkpoint that the weights came from.
inline constexpr Slot<std::shared_ptr<const Datum>> source_checkpoint{"checkpoint"};

/// The model as one stage left it.
struct State {
  std::string stage;
  Effect effect{};
  Model model;
  bool reduces_precision = false;  ///< Whether the stage made it compute in int8 or a 16-bit type.
};

/// Run by each later `save` on the reopened artifact, before it is published. It throws to object.
struct Check {
  std::string name;
  std::function<void(const Artifact&)> run;
};

class Context;

/// A check that measures, and may need the pipeline as it is at the `save`. Its figures go in the artifact's report.
struct Gate {
  using Measures = std::vector<std::pair<std::string, double>>;

  /// The artifact is null if the model itself is to be judged, as for a file of weights. Throws to object.
  std::function<Measures(const Context&, const Artifact*)> judge;
};

/// Where the plan has put a stage.
struct Placement {
  EntryPoint entry;
  std::optional<Inputs> inputs;  ///< The examples from here on, if the stage gives new ones.
  bool is_published_later = false;
};

/// What stages work on and hand on. Each target gets a copy, which shares the weights.
class Context {
 public:
  Context(Observer& observer, Inputs inputs, std::uint64_t seed);

  /// Runs a stage and records its effect. The engine calls this.
  void apply(const std::string& name, Stage& stage, const Declaration& declaration, const Placement& placement);
  void apply(const std::string& name, Stage& stage, const Declaration& declaration, const EntryPoint& entry) {
    apply(name, stage, declaration, Placement{entry});
  }

  const Model& model() const;
  void set_model(Model model);

  /// The model with no approximation applied. Drift is measured from it.
  const Model& reference() const;
  /// The states since the model was loaded, oldest first.
  const std::vector<State>& history() const { return history_; }
  bool is_approximate() const;
  /// How far the approximations so far have moved the outputs on the examples.
  Distance drift() const;
  /// Logs it, and adds it to the stage's metrics. The engine does so after each stage that approximates.
  void report_drift() const;

  const EntryPoint& entry_point() const { return entry_; }
  /// Whether the pipeline or the model file says enough to run the entry point.
  bool has_examples() const;
  const Examples& examples() const;
  std::uint64_t seed() const;

  /// Maps files, and records each as a source of the run.
  FileOpener files() const;
  /// Throws, with the status TryLater, if a source has changed since it was opened.
  void require_unchanged_sources() const;

  /// Does `Model::release_memory` for every state, before something large is loaded.
  void release_memory() const;

  template <class T>
  void put(const Slot<T>& slot, T value) {
    slots_[slot.name] = {std::move(value), slot.derives_from_model};
  }
  template <class T>
  const T* find(const Slot<T>& slot) const {
    const auto found = slots_.find(slot.name);
    return found == slots_.end() ? nullptr : std::any_cast<T>(&found->second.value);
  }

  void add_check(Check check) { checks_.push_back(std::move(check)); }
  const std::vector<Check>& checks() const { return checks_; }
  /// Has each later `save` pass the gate. If no `save` follows, the model must pass it now.
  void add_gate(Gate gate);
  const std::vector<Gate>& gates() const { return gates_; }

  void debug(std::string text) const { notify(event::Message{Level::Debug, std::move(text)}); }
  void info(std::string text) const { notify(event::Message{Level::Info, std::move(text)}); }
  void warn(std::string text) const { notify(event::Message{Level::Warning, std::move(text)}); }
  void progress(std::string task, std::uint64_t done = 0, std::uint64_t total = 0) const {
    notify(event::Progress{std::move(task), done, total});
  }
  /// Adds a figure to the stage's entry in the report.
  void metric(std::string name, Literal value) const { notify(event::Metric{std::move(name), std::move(value)}); }
  void notify(const Event& event) const;
  /// Whether anyone reads the `sha256` of a published artifact.
  bool wants_sha256() const;

 private:
  struct Job;
  struct Filled {
    std::any value;
    bool derives_from_model = false;
  };

  Model redefined(const Model& model, Stage& stage) const;
  void enclose_history(Stage& stage, const Model& enclosed, const EntryPoint& old_entry);

  std::shared_ptr<Job> job_;
  bool is_silent_ = false;
  EntryPoint entry_;
  Inputs inputs_;
  std::optional<Model> model_;
  std::optional<Model> reference_;
  std::vector<State> history_;
  /// By entry point. Copies share it, so that targets also share what each model state computed from the examples.
  std::shared_ptr<std::vector<std::unique_ptr<Examples>>> examples_;
  std::map<std::string, Filled> slots_;
  std::vector<Check> checks_;
  std::vector<Gate> gates_;
  bool is_published_later_ = false;
};

}  // namespace kiln
