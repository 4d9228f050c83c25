#pragma once

#include <map>
#include <optional>
#include <set>

#include "smoothing.hpp"
#include "static_int8.hpp"

namespace kiln::quantize {

/// An activation that may get levels: the input or the result of the node at a position in the graph.
struct Site {
  std::size_t node = 0;
  bool is_result = false;

  auto operator<=>(const Site&) const = default;
};

/// What the calibration data showed.
struct Calibration {
  std::map<Site, Levels> levels;
  std::map<std::string, at::Tensor> input_means;  ///< For each input channel, by the weight of its layer.
  std::map<std::string, Levels> smoothed_inputs;  ///< By the weight too, for all the calls of its layer.
};

/// How the range of an activation becomes its levels.
struct Ranging {
  std::optional<double> percentile;  ///< Without it, a range is from the least to the largest value.
  bool is_symmetric = false;
};

/// Runs a specialised model over the data.
Calibration calibrate(const Model& model, const Samples& data, const Ranging& ranging,
                      const std::map<std::string, Smoothing>& smoothing, const Context& context);

/// Puts levels around the layers of these weights, and after the sums and pools between such layers.
void requantize_around(Model& model, const std::set<std::string>& weights, const Calibration& calibration);

}  // namespace kiln::quantize
