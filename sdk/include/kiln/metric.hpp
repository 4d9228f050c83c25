#pragma once

#include <ATen/core/Tensor.h>

namespace kiln {

/// A score that `evaluate` gathers batch by batch, in a new instance for each pass. Register one with KILN_METRIC.
class Metric {
 public:
  virtual ~Metric() = default;

  /// If not, its targets are the reference's outputs.
  virtual bool needs_labels() const { return true; }
  virtual bool is_higher_better() const { return true; }

  /// Both have one row for each sample.
  virtual void add(const at::Tensor& outputs, const at::Tensor& targets) = 0;
  virtual double value() const = 0;
};

}  // namespace kiln
