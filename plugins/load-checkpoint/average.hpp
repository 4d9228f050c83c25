#pragma once

#include <deque>

#include "checkpoint.hpp"

namespace kiln::load_checkpoint {

/// Gives the model the mean of the checkpoints, and then that of their overlays. What is stored is averaged, so both
/// parts of a weight norm are, and not their product. Integers and booleans are the last checkpoint's.
void bind_average(Model& model, const std::deque<Checkpoint>& checkpoints);

}  // namespace kiln::load_checkpoint
