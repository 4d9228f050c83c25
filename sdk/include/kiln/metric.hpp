#pragma once

// The scores that `evaluate` can gate an artifact on.

#include <ATen/core/Tensor.h>

namespace kiln {

/// A score that `evaluate` gathers batch by batch, in a new instance for each pass. Register one with KILN_METRIC.
class Metric {
 public:
  virtual ~Metric() = default;

  /// Whether its targets are the data's labels. If not, they are the reference's outputs.
  virtual bool needs_labels() const { return true; }
  /// Whether `min` bounds it, and not `max`.
  virtual bool is_higher_better() const { return true; }

  /// Takes in one batch. Both tensors have one row for each sample.
  virtual void add(const at::Tensor& outputs, const at::Tensor& targets) = 0;
  /// The score of all the batches so far.
  virtual double value() const = 0;
};

}  // namespace kiln
