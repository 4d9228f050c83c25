#pragma once

// Metrics of a language model, which score each token of a text.

#include <kiln/kiln.hpp>

#include "bounded.hpp"

namespace kiln::evaluate {

/// It is given the logits of the unpadded tokens, one in each row. Its labels are the tokens that follow.
class TokenMetric : public BoundedMetric {
 public:
  bool is_higher_better() const final { return false; }
};

/// Gives the metric one batch. `targets` are the reference's logits or, for a metric with labels, any that the data
/// has.
void add_tokens(Metric& metric, const Example& call, const at::Tensor& logits, const at::Tensor& targets);

}  // namespace kiln::evaluate
