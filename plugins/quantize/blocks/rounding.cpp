#include "blocks/rounding.hpp"

#include <algorithm>

#include <ATen/ATen.h>

#include <kiln/parallel.hpp>

namespace kiln::quantize {
namespace {

double top_level(std::int64_t bits) { return (1 << bits) - 1; }

at::Tensor in_blocks(const at::Tensor& matrix, std::int64_t size) {
  return at::constant_pad_nd(matrix, {0, (size - matrix.size(-1) % size) % size}).unflatten(-1, {-1, size});
}

/// A scale and a zero point for each block, in a last dimension of size 1.
struct Grid {
  at::Tensor scales;
  at::Tensor zeros;

  at::Tensor codes_of(const at::Tensor& values, double top) const {
    return (values / scales).round_().add_(zeros).clamp_(0, top);
  }
  at::Tensor values_of(const at::Tensor& codes) const { return (codes - zeros).mul_(scales); }
};

/// With few levels it pays to clip the extremes, for a finer step. Each error counts by its column's `importance`.
Grid best_grid(const at::Tensor& blocks, const at::Tensor& importance, std::int64_t bits) {
  constexpr int widths_tried = 12;
  const auto top = top_level(bits);
  const auto low = blocks.amin(-1, /*keepdim=*/true).clamp_max(0);
  const auto high = blocks.amax(-1, /*keepdim=*/true).clamp_min(0);
  // One level is spare, since the zero point is rounded.
  const auto widest = ((high - low) / (top - 1)).clamp_min(1e-30);
  Grid best{widest, (-low / widest).ceil().clamp(0, top)};
  if (bits == 8) return best;

  const auto error_of = [&](const Grid& grid) {
    return grid.values_of(grid.codes_of(blocks, top)).sub_(blocks).square_().mul_(importance).sum(-1, true);
  };
  auto least = error_of(best);
  for (int step = 1; step <= widths_tried; ++step) {
    const auto scales = widest * (1 - 0.025 * step);
    const auto centring = top / 2 - (low + high) / (2 * scales);
    for (const auto& zeros : {centring.floor(), centring.ceil()}) {
      const Grid grid{scales, zeros.clamp(0, top)};
      const auto error = error_of(grid);
      const auto is_better = error < least;
      best = {at::where(is_better, grid.scales, best.scales), at::where(is_better, grid.zeros, best.zeros)};
      least = at::minimum(least, error);
    }
  }
  return best;
}

/// A few rows each, which stay in the cache for all the tries.
std::vector<at::Tensor> in_pieces(const at::Tensor& rows) {
  constexpr std::int64_t cached_elements = 65536;
  return rows.split(std::max<std::int64_t>(cached_elements / rows[0].numel(), 1));
}

Grid grid_for(const at::Tensor& blocks, const at::Tensor& importance, std::int64_t bits) {
  const auto pieces = in_pieces(blocks);
  std::vector<at::Tensor> scales(pieces.size());
  std::vector<at::Tensor> zeros(pieces.size());
  for_each_in_parallel(pieces.size(), [&](std::size_t i) {
    const auto grid = best_grid(pieces[i].contiguous(), importance, bits);
    scales[i] = grid.scales;
    zeros[i] = grid.zeros;
  });
  return {at::cat(scales), at::cat(zeros)};
}

RoundedBlocks result_of(const at::Tensor& codes, const Grid& grid) {
  return {codes.to(at::kByte).contiguous(), grid.scales.squeeze(-1), grid.zeros.squeeze(-1).to(at::kByte)};
}

}  // namespace

RoundedBlocks rounded_plainly(const at::Tensor& matrix, std::int64_t bits, std::int64_t size) {
  const auto pieces = in_pieces(matrix);
  std::vector<at::Tensor> codes(pieces.size());
  std::vector<at::Tensor> scales(pieces.size());
  std::vector<at::Tensor> zeros(pieces.size());
  for_each_in_parallel(pieces.size(), [&](std::size_t i) {
    const auto blocks = in_blocks(pieces[i], size).contiguous();
    const auto grid = best_grid(blocks, at::ones({1}), bits);
    const auto rounded = result_of(grid.codes_of(blocks, top_level(bits)), grid);
    std::tie(codes[i], scales[i], zeros[i]) = std::tie(rounded.codes, rounded.scales, rounded.zeros);
  });
  return {at::cat(codes), at::cat(scales), at::cat(zeros)};
}

// The damping goes by the median. The first token's activations are so large that the mean would drown the others.
Compensation::Compensation(const at::Tensor& moments, double damping)
    : order_(moments.diagonal().argsort(/*stable=*/true, 0, /*descending=*/true)) {
  auto ordered = moments.index_select(0, order_).index_select(1, order_).to(at::kDouble);
  const auto squares = ordered.diagonal();
  const auto seen = squares.masked_select(squares > 0);
  const auto typical = seen.numel() > 0 ? seen.median().item<double>() : 1;
  squares.mul_(1 + 1e-4).add_(damping * typical);
  ordered /= typical;
  spread_ = at::linalg_cholesky(at::cholesky_inverse(at::linalg_cholesky(ordered)), /*upper=*/true)
                .to(at::kFloat)
                .contiguous();
}

RoundedBlocks Compensation::rounded(const at::Tensor& matrix, const at::Tensor& mask, std::int64_t bits,
                                    std::int64_t size) const {
  constexpr std::int64_t columns_at_a_time = 32;
  const auto count = matrix.size(1);
  const auto places = order_.argsort();
  const auto importance = spread_.diagonal().pow(-2).index_select(0, places);
  const auto grid = grid_for(in_blocks(matrix, size), in_blocks(importance / importance.max(), size), bits);
  const Grid by_block{grid.scales.squeeze(-1).t().contiguous(), grid.zeros.squeeze(-1).t().contiguous()};

  // Each column becomes its codes, once it has passed its error on.
  const auto columns = matrix.t().index_select(0, order_).contiguous();
  const auto order = order_.accessor<std::int64_t, 1>();
  for (std::int64_t first = 0; first < count; first += columns_at_a_time) {
    const auto end = std::min(first + columns_at_a_time, count);
    const auto errors = at::empty({end - first, matrix.size(0)});
    for (auto index = first; index < end; ++index) {
      const Grid own{by_block.scales[order[index] / size], by_block.zeros[order[index] / size]};
      const auto column = columns[index];
      column.addmv_(errors.slice(0, 0, index - first).t(), spread_.slice(0, first, index).select(1, index), 1, -1);
      const auto codes = own.codes_of(mask.defined() ? column * mask.select(1, order[index]) : column, top_level(bits));
      errors[index - first].copy_((column - own.values_of(codes)) / spread_[index][index]);
      column.copy_(codes);
    }
    columns.slice(0, end).addmm_(spread_.slice(0, first, end).slice(1, end).t(), errors, 1, -1);
  }
  return result_of(in_blocks(columns.index_select(0, places).t(), size), grid);
}

}  // namespace kiln::quantize
