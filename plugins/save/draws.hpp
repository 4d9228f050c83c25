#pragma once

#include <optional>
#include <string>

#include <kiln/kiln.hpp>

namespace kiln::save {

/// Compares a random model with a file whose runtime draws other numbers. Says how an output of the file differs, if
/// it does so by more than chance and the tolerance explain.
std::optional<std::string> difference_in_draws(const Model& model, const Artifact& artifact, const Example& example,
                                               const std::vector<c10::IValue>& file_arguments, double tolerance);

}  // namespace kiln::save
