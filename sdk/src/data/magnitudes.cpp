#include "data/magnitudes.hpp"

#include <vector>

#include <ATen/ATen.h>

namespace kiln {
namespace {

// A probability near 1 dwarfs the others too, but is the same quantity. So the large values must be large in
// themselves.
constexpr double least_large_value = 16;
constexpr double least_gap = 16;
// Fewer values may all be near zero by chance.
constexpr std::int64_t fewest_values = 4;

/// Marks the magnitudes below the lowest gap, if there is one.
std::optional<at::Tensor> below_gap(const at::Tensor& magnitudes) {
  const double largest = magnitudes.max().item<double>();
  for (double bound = least_large_value; bound <= largest;) {
    const auto is_below = magnitudes.lt(bound);
    const double highest_below = magnitudes.where(is_below, 0).max().item<double>();
    const double lowest_above = magnitudes.where(~is_below, largest).min().item<double>();
    if (highest_below > 0 && lowest_above >= least_gap * highest_below) return is_below;
    bound = lowest_above * least_gap;
  }
  return std::nullopt;
}

/// The root mean square at each position of `axis`, in a shape that broadcasts.
at::Tensor slice_magnitudes(const at::Tensor& values, std::int64_t axis) {
  std::vector<std::int64_t> others;
  for (std::int64_t other = 0; other < values.dim(); ++other) {
    if (other != axis) others.push_back(other);
  }
  return values.square().mean(others, /*keepdim=*/true).sqrt();
}

}  // namespace

std::optional<at::Tensor> dwarfed_places(const at::Tensor& values) {
  if (values.numel() <= fewest_values) return std::nullopt;
  std::vector<at::Tensor> candidates{values.abs()};
  if (candidates.front().max().item<double>() < least_large_value) return std::nullopt;
  for (std::int64_t axis = 1; axis < values.dim(); ++axis) candidates.push_back(slice_magnitudes(values, axis));
  for (const auto& magnitudes : candidates) {
    const auto places = below_gap(magnitudes);
    if (places && places->expand_as(values).sum().item<std::int64_t>() >= fewest_values)
      return places->expand_as(values);
  }
  return std::nullopt;
}

}  // namespace kiln
