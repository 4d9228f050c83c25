#pragma once

#include <optional>
#include <string>

#include <kiln/model.hpp>

namespace kiln {

/// What shows that a capture has the other mode baked in, or nothing if it can compute in this one.
std::optional<std::string> other_mode_evidence(const Model& model, const EntryPoint& entry, Mode mode);

/// Flips the dropout, norm, recurrent and attention flags that a capture baked in.
void rewrite_mode(Model& model, Mode mode);

}  // namespace kiln
