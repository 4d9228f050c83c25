#pragma once

// The calls that a server would make of an artifact that generates text.

#include <functional>
#include <optional>
#include <vector>

#include <kiln/data/generation.hpp>

namespace kiln::save {

/// Follows some conversations through an artifact's entry points, in the order in which they are verified.
class Generating {
 public:
  /// Compares the artifact with the model on one call, and gives the artifact's outputs. Nothing if the model itself
  /// does not take the call.
  using Compare = std::function<std::optional<c10::IValue>(const Example&)>;

  /// Makes the calls that this entry point would get, if any, each with what the artifact has returned before.
  void go_through(const Examples& examples, const Compare& compare);
  /// Starts a conversation from a call that has been compared, if it is an encoder's.
  void note(const Example& call, const c10::IValue& outputs);

 private:
  std::vector<Conversation> encoded_;
  bool has_taken_first_step_ = false;
};

}  // namespace kiln::save
