#pragma once

// Failures that a user can act on, and the exit statuses that they lead to.

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>

namespace kiln {

/// How a run ends. The values are the program's exit statuses.
enum class Status : std::uint8_t { Ok = 0, Failed = 1, Invalid = 2, Unverified = 3, TryLater = 75 };

/// A failure for the user to read. The hint is the way out.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& cause, const std::string& hint = {}, Status status = Status::Failed)
      : std::runtime_error(hint.empty() ? cause : cause + "\n  help: " + hint), status_(status) {}

  /// The exit status that it leads to.
  Status status() const { return status_; }

 private:
  Status status_;
};

/// The model or the artifact computes the wrong thing, or a gate stopped it.
class VerificationError : public Error {
 public:
  explicit VerificationError(const std::string& cause, const std::string& hint = {})
      : Error(cause, hint, Status::Unverified) {}
};

/// A model file is sound, but uses an operator that this process lacks.
class UnknownOperator : public Error {
 public:
  using Error::Error;
};

/// The error for a file that changed while the run was reading it.
inline Error source_changed(const std::string& path) {
  return Error(path + " changed during the run, and may still be being written",
               "try again when the writer has finished", Status::TryLater);
}

/// The error for a destination that another run has written since this one first looked at it.
inline Error overtaken(const std::string& path) {
  return Error("another run has published to " + path + " since this one began", "try again", Status::TryLater);
}

/// The exit status that an exception leads to.
inline Status status_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours ? ours->status() : Status::Failed;
}

/// The cause of any exception, without the stack dumps that LibTorch attaches.
std::string explain(const std::exception& error);

}  // namespace kiln
