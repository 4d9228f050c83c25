#pragma once

#include <kiln/data/selection.hpp>
#include <kiln/model/model.hpp>

namespace kiln::save {

/// Whether a result of `measure_following` is within the model's own rounding, as it shows when the model runs in
/// float64, or when its weights move in their last bit.
bool is_rounding_of_decisions(const Distance& distance, const Model& model, const Example& example,
                              Closeness closeness);

/// Whether outputs that are not within `tolerance` of a float32 model's are as right as the model's own.
///
/// Numbers are if they are about as close to what the model gives in float64. Integers are if they differ in few
/// places, and only by what a change in the last bits of the model's weights and inputs gives too. `typical` shows how
/// large each output usually is. This costs several slow runs.
bool differs_only_by_rounding(const c10::IValue& outputs, const Model& model, const Example& example,
                              const Example& typical, double tolerance);

}  // namespace kiln::save
