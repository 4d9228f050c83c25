#pragma once

// The interface of a stage, and its view of the pipeline before anything runs.

#include <optional>
#include <string>
#include <string_view>

#include <kiln/model/inputs.hpp>
#include <kiln/stage/declaration.hpp>
#include <kiln/support/places.hpp>

namespace kiln {

class Context;

/// A stage's view of the pipeline while it is being checked, before anything runs.
class Review {
 public:
  virtual ~Review() = default;

  /// Whether the pipeline sets this option of the stage.
  virtual bool is_set(std::string_view option) const = 0;
  /// Whether an earlier stage provides this, and none has withdrawn it since.
  virtual bool has(std::string_view what) const = 0;
  /// What the pipeline says of the example inputs at this point.
  virtual const Inputs& inputs() const = 0;
  /// Where a string option points if it is taken for a path.
  virtual std::filesystem::path as_path(std::string_view option) const = 0;
  /// The same for each item of a list.
  virtual std::vector<std::filesystem::path> as_paths(std::string_view option) const = 0;
  /// Whether there is such a file. If not, the job is out of date once there is.
  virtual bool has_file(const std::filesystem::path& path) { return places::is_file(path); }

  /// Reports a mistake at an option, or at the stage if the pipeline does not set that option.
  virtual void error(std::string_view option, std::string message, std::string hint) = 0;

  /// As in a Declaration, for a need that depends on the options.
  virtual void needs(const std::string& what) = 0;
  /// As in a Declaration, for what the stage provides only with some options.
  virtual void provides(const std::string& what) = 0;
  /// Takes back what an earlier stage has provided.
  virtual void withdraws(const std::string& what) = 0;
  /// Announces a step within the stage that `--print-after` may name. The stage then calls `Context::show` for it.
  virtual void shows(const std::string& name) = 0;
};

/// One step of a pipeline. Register one with KILN_PLUGIN.
class Stage : public Configurable {
 public:
  static constexpr const char* registry_kind = "stage";

  /// All that the engine knows of the stage: its summary, its effect, its options, and what it needs and provides.
  void declare(Declaration& stage) override = 0;

  /// The call to export, if this stage chooses it.
  virtual std::optional<EntryPoint> entry_point() const { return std::nullopt; }

  /// Throws to fail. A stage that redefines the outputs runs a second time, on the reference, after an approximation.
  virtual void run(Context& context) = 0;
};

}  // namespace kiln
