#pragma once

#include <limits>

#include <kiln/metric.hpp>

namespace kiln::evaluate {

/// The scores that a metric can give.
struct ScoreRange {
  double lowest = -std::numeric_limits<double>::infinity();
  double highest = std::numeric_limits<double>::infinity();
};

/// A metric that knows its range, so that a threshold outside it can be refused.
class BoundedMetric : public Metric {
 public:
  virtual ScoreRange range() const { return {0, 1}; }
};

}  // namespace kiln::evaluate
