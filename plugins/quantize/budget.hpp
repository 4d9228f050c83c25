#pragma once

#include <kiln/data/drift.hpp>

#include "quantizer.hpp"

namespace kiln::quantize {

/// Of the candidates, those that may be quantized while the drift on `samples` stays within the budget. It reports
/// each layer's sensitivity, and the layers that it leaves as an `exclude` list, after those of `already_excluded`.
std::vector<Usage> within_budget(const Quantizer& quantizer, const std::vector<Usage>& candidates, double budget,
                                 const DriftSamples& samples, const Names& already_excluded, const Context& context);

}  // namespace kiln::quantize
