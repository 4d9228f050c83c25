#pragma once

#include <kiln/kiln.hpp>

namespace kiln::save {

/// The few compressed layers that add the most to the drift, worst first. It runs the model once for each candidate.
Names worst_layers(const Context& context);

}  // namespace kiln::save
