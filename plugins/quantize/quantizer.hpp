#pragma once

#include <string>
#include <vector>

#include "activations.hpp"
#include "encodings/blockwise.hpp"
#include "encodings/quantization.hpp"

namespace kiln::quantize {

/// One way to quantize a model, ready to be applied to any choice of its weights.
struct Quantizer {
  Model model;  ///< In float, and as the way has prepared it.
  std::vector<Usage> usages;
  std::function<Model(const std::vector<Usage>&)> apply;
};

/// A smoothed scheme looks for outliers in the samples.
Quantizer dynamic_quantizer(const Context& context, const Scheme& scheme, const Samples& samples);

struct StaticOptions {
  Scheme scheme;
  Ranging ranging;
  bool smooths = true;
};

/// Narrows the model to its entry point, folds its batch norms, and calibrates it.
Quantizer static_quantizer(const Context& context, const StaticOptions& options, const Samples& data);

/// What 4-bit weights may spend on giving some layers 8 bits. With none of these, all have 4.
struct WidthBudget {
  std::optional<double> min_bits;
  std::optional<double> max_bits;
  std::optional<double> max_error;
};

/// With no samples, each weight is rounded by itself.
Quantizer blockwise_quantizer(const Context& context, const Blocks& blocks, const WidthBudget& budget,
                              const Samples& samples);

}  // namespace kiln::quantize
