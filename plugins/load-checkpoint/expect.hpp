#pragma once

#include <kiln/kiln.hpp>

namespace kiln::load_checkpoint {

/// Runs the model in eval mode on the `inputs` that the training code recorded, and returns its distance from the
/// `outputs`. Too large a distance is a VerificationError.
double check_expectation(const Datum& record, const std::string& record_name, Model model, const EntryPoint& entry);

}  // namespace kiln::load_checkpoint
