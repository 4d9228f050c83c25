#pragma once

// Rounding a matrix to a few bits, with a scale and a zero point for each block of a row.

#include <cstdint>

#include <ATen/core/Tensor.h>

namespace kiln::quantize {

/// It stands for `(codes - zeros) * scales`. The rows are padded to whole blocks.
struct RoundedBlocks {
  at::Tensor codes;   ///< uint8[rows, blocks, size]
  at::Tensor scales;  ///< float32[rows, blocks]
  at::Tensor zeros;   ///< uint8[rows, blocks]
};

/// Takes each weight to its nearest level.
RoundedBlocks rounded_plainly(const at::Tensor& matrix, std::int64_t bits, std::int64_t size);

/// Rounds one column after another, and lets those that are left make up for its error, as far as the layer's inputs
/// are correlated. This is GPTQ (Frantar and others, 2022), with the columns of the largest inputs first.
class Compensation {
 public:
  /// `moments` is the sum of the inputs' outer products. `damping` is how much a weight's own error counts too, as a
  /// share of a typical input's.
  Compensation(const at::Tensor& moments, double damping);

  /// What `mask` has pruned stays zero. It may be undefined.
  RoundedBlocks rounded(const at::Tensor& matrix, const at::Tensor& mask, std::int64_t bits, std::int64_t size) const;

 private:
  at::Tensor order_;
  at::Tensor spread_;  ///< In that order, the upper Cholesky factor of the moments' inverse.
};

}  // namespace kiln::quantize
