#pragma once

// Finding and changing the train or eval mode that a capture has baked in.

#include <optional>
#include <string>

#include <kiln/model/model.hpp>

namespace kiln {

/// What shows that a capture has the other mode baked in, or nothing if it can compute in this one.
std::optional<std::string> other_mode_evidence(const Model& model, const EntryPoint& entry, Mode mode);

/// An operator that draws random numbers with no flag to turn that off, if the graph has one.
std::optional<std::string> unflagged_randomness(const Model& model, const EntryPoint& entry);

/// What a capture's graph does that only training should, if anything. The file's own `training` flags do not count.
std::optional<std::string> training_behaviour(Model model, const EntryPoint& entry);

/// Flips the dropout, norm, recurrent and attention flags that a capture baked in.
void rewrite_mode(Model& model, Mode mode);

}  // namespace kiln
