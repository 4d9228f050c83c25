#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <kiln/model/inputs.hpp>
#include <kiln/stage/declaration.hpp>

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
  virtual const Inputs& inputs() const = 0;
  /// Where a string option points if it is taken for a path.
  virtual std::filesystem::path as_path(std::string_view option) const = 0;
  /// The same for each item of a list.
  virtual std::vector<std::filesystem::path> as_paths(std::string_view option) const = 0;
  /// Whether there is such a file. If not, the job is out of date once there is.
  virtual bool has_file(const std::filesystem::path& path) { return std::filesystem::is_regular_file(path); }

  /// Reports a mistake at an option, or at the stage if the pipeline does not set that option.
  virtual void error(std::string_view option, std::string message, std::string hint) = 0;

  // As in a Declaration, for what depends on the options.
  virtual void needs(const std::string& what) = 0;
  virtual void provides(const std::string& what) = 0;
  virtual void withdraws(const std::string& what) = 0;
};

/// One step of a pipeline. The engine makes an instance for each use.
class Stage {
 public:
  virtual ~Stage() = default;

  virtual void declare(Declaration& stage) = 0;

  /// Finds the mistakes that no single option shows. Called once every option has a valid value.
  virtual void check(Review& /*review*/) {}

  /// The call to export, if this stage chooses it.
  virtual std::optional<EntryPoint> entry_point() const { return std::nullopt; }

  /// Throws to fail. A stage that redefines the outputs runs a second time, on the reference, after an approximation.
  virtual void run(Context& context) = 0;
};

}  // namespace kiln
