#pragma once

// The base of every extension that a pipeline can give options to.

namespace kiln {

class Declaration;
class Review;

/// A stage, or an extension that a stage lets the pipeline choose, such as a format. The engine makes an instance for
/// each use, so its members can hold the options.
class Configurable {
 public:
  virtual ~Configurable() = default;

  /// Says what it is, binds its options to members, and names what it needs. It is called first, and only once.
  virtual void declare(Declaration& /*declaration*/) {}

  /// Finds the mistakes that no single option shows. It is called once every option has a valid value, and before any
  /// stage runs.
  virtual void check(Review& /*review*/) {}
};

}  // namespace kiln
