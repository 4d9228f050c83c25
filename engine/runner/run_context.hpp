#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include <kiln/stage/context.hpp>

#include "config/plan.hpp"
#include "runner/memory.hpp"
#include "runner/source_log.hpp"

namespace kiln {

/// The context that the engine gives stages, and its means of running them. A copy goes on by itself.
class RunContext final : public Context {
 public:
  RunContext(const Plan& plan, const std::shared_ptr<Observer>& observer, const Memory& memory);

  /// Runs a step's stage, and keeps the reference and the history in line with what it has declared.
  void apply(const Step& step);

  const Model& model() const override;
  void set_model(Model model) override { model_ = std::move(model); }
  const Model& reference() const override { return reference_ ? *reference_ : model(); }
  const std::vector<State>& history() const override { return history_; }

  const EntryPoint& entry_point() const override { return placement_.entry; }
  bool has_examples() const override;
  const Examples& examples() const override;
  std::uint64_t seed() const override { return job_->seed; }
  DriftSamples drift_samples() const override;
  const Example* calibration_rows() const override;

  std::unique_ptr<Context> for_entry_point(const EntryPoint& entry) const override;
  std::unique_ptr<Context> approximated(const std::string& stage, Model approximation) const override;

  FileOpener files() const override;
  void require_unchanged_sources() const override { job_->sources.require_unchanged(); }

  bool can_remember() const override;
  std::string recall(const std::string& topic) const override;
  void remember(const std::string& topic, const std::string& line) const override;

  void add_check(Check check) override;
  const std::vector<Check>& checks() const override { return checks_; }

  void show(const std::string& name, const std::function<Names()>& listing) const override;
  void notify(const Event& event) const override;
  bool wants_sha256() const override { return job_->observer->wants_sha256(); }

 private:
  /// What every target of one run shares.
  struct Job {
    std::shared_ptr<Observer> observer;
    SourceLog sources;
    Memory memory;
    std::vector<std::filesystem::path> op_libraries;
    Inputs inputs;
    std::uint64_t seed = 0;
    Names printed;
    std::size_t wrappers_left = 0;  ///< The enclosing stages that are yet to run.
    Names known_axes;               ///< Those that any of the inputs so far has.
    std::set<std::string> shown;    ///< Those of `printed` that the running stage has shown.
    std::string damage;             ///< Which stage has written into which weight, if any has.
  };

  /// The example inputs of one loaded or enclosed model, and the calls that have been made from them. Copies of the
  /// context share it, so that targets also share what each state of the model has computed.
  struct Calls {
    Inputs inputs;
    std::vector<std::unique_ptr<Examples>> examples;           ///< One for each entry point.
    std::map<std::uint64_t, std::vector<Example>> variations;  ///< By the `id` of the example that they vary.

    /// If so, the pipeline's data is the user's own measure of drift, and nothing stands in for it.
    bool has_real_data() const;
  };

  struct Filled {
    std::any value;
    bool derives_from_model = false;
    const Step* filler = nullptr;
  };

  void fill_slot(const std::string& name, std::any value, bool derives_from_model) override;
  const std::any* find_slot(const std::string& name) const override;

  // apply.cpp: one function for each thing that a stage may do to the model.
  void load(const Step& step);
  void enclose(const Step& step);
  void redefine(const Step& step);
  void approximate(const Step& step);
  void preserve(const Step& step);

  void run_watched(const Step& step);
  void require_sound_weights() const;
  /// Once every model and wrapper has been opened, each entry of `[axes]` must have been met.
  void note_axes(const RunContext& within);
  void begin(const Step& step);
  void require_entry_point(const EntryPoint& entry) const;
  /// What a stage makes of another state of the model. Nobody hears of that run.
  Model rerun(const Step& step, const Model& state) const;
  /// Adds the model to the history, unless it is there already. Returns whether it was new.
  bool record(const Step& step, Effect effect);
  void drop_outdated_slots(const Step* spared);
  void show_model(const Step& step) const;
  /// What the running stage adds to `basis_`.
  std::string basis_of_step() const;

  std::shared_ptr<Job> job_;
  Observer* audience_;  ///< Null in a `rerun`.
  const Step* step_ = nullptr;
  Placement placement_;
  std::shared_ptr<Calls> calls_;
  std::optional<Model> model_;
  std::optional<Model> reference_;
  std::vector<State> history_;
  std::map<std::string, Filled> slots_;
  std::vector<Check> checks_;
  /// All that has shaped the graph so far, but for the weights: the model file, and the options and files of the
  /// stages.
  std::string basis_;
};

}  // namespace kiln
