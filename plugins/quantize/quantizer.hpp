#pragma once

#include <string>
#include <vector>

#include <kiln/data/dataset.hpp>
#include <kiln/stage/context.hpp>

#include "encodings/quantization.hpp"
#include "survey.hpp"

namespace kiln::quantize {

/// One way to quantize a model, ready to be applied to any choice of its weights.
struct Quantizer {
  Model model;  ///< In float, and as the way has prepared it.
  std::vector<Usage> usages;
  std::function<Model(const std::vector<Usage>&)> apply;
};

Quantizer dynamic_quantizer(Model model, const EntryPoint& entry, const Scheme& scheme);

struct StaticOptions {
  Scheme scheme;
  const DataSource& source;
  std::filesystem::path calibration;
  std::optional<double> percentile;
};

/// Narrows the model to its entry point, folds its batch norms, and calibrates it.
Quantizer static_quantizer(const Context& context, const StaticOptions& options);

}  // namespace kiln::quantize
