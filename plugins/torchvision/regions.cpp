// Pooling over regions of interest. A region is a row of five numbers: its image, left, top, right and bottom.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <kiln/parallel.hpp>

#include "kernels.hpp"

namespace kiln::torchvision {
namespace {

struct Pooling {
  double scale = 1;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool is_position_sensitive = false;  ///< If so, each bin reads channels of its own.
  std::int64_t samples = 0;            ///< Along each side of a bin. Zero or less gives one for each pixel.
  bool is_aligned = false;
};

/// One image's channel.
template <class Real>
using Plane = at::TensorAccessor<Real, 2>;

/// A region whose bins are the means of bilinear samples.
template <class Real>
class SampledRegion {
 public:
  SampledRegion(at::TensorAccessor<Real, 1> roi, at::IntArrayRef sizes, const Pooling& how)
      : rows_(bins_along(roi[2], roi[4], how.rows, sizes[2], how)),
        columns_(bins_along(roi[1], roi[3], how.columns, sizes[3], how)),
        count_(static_cast<Real>(rows_.samples * columns_.samples)) {
    if (!how.is_position_sensitive) count_ = std::max<Real>(count_, 1);
  }

  std::pair<Real, std::int64_t> pool(const Plane<Real>& plane, std::int64_t row, std::int64_t column) const {
    Real sum = 0;
    for (const auto& y : rows_.bins[row]) {
      for (const auto& x : columns_.bins[column]) {
        sum += (1 - y.share) * (1 - x.share) * plane[y.low][x.low] + (1 - y.share) * x.share * plane[y.low][x.high] +
               y.share * (1 - x.share) * plane[y.high][x.low] + y.share * x.share * plane[y.high][x.high];
      }
    }
    return {sum / count_, 0};
  }

 private:
  /// A place between two pixels, and the share of the higher one.
  struct Sample {
    std::int64_t low;
    std::int64_t high;
    Real share;
  };
  struct Side {
    std::int64_t samples;
    std::vector<std::vector<Sample>> bins;  ///< Without the samples that lie outside the image, which are zero.
  };

  static Side bins_along(Real from, Real to, std::int64_t count, std::int64_t size, const Pooling& how) {
    const Real shift = how.is_aligned ? 0.5 : 0;
    const Real start = from * static_cast<Real>(how.scale) - shift;
    const Real extent = (to * static_cast<Real>(how.scale) - shift) - start;
    const Real width = (how.is_aligned ? extent : std::max<Real>(extent, 1)) / static_cast<Real>(count);
    const auto by_pixel = std::isfinite(width) ? static_cast<std::int64_t>(std::ceil(width)) : 0;
    Side side{how.samples > 0 ? how.samples : by_pixel, std::vector<std::vector<Sample>>(count)};
    for (std::int64_t bin = 0; bin < count; ++bin) {
      for (std::int64_t step = 0; step < side.samples; ++step) {
        const Real place = start + static_cast<Real>(bin) * width +
                           (static_cast<Real>(step) + Real(0.5)) * width / static_cast<Real>(side.samples);
        if (!(place >= -1 && place <= static_cast<Real>(size)) || size == 0) continue;
        const auto inside = std::clamp<Real>(place, 0, static_cast<Real>(size - 1));
        const auto low = static_cast<std::int64_t>(inside);
        side.bins[bin].push_back({low, std::min(low + 1, size - 1), inside - static_cast<Real>(low)});
      }
    }
    return side;
  }

  Side rows_;
  Side columns_;
  Real count_;
};

/// A region whose bins are whole pixels, of which it takes the largest or, if it is position-sensitive, the mean.
template <class Real>
class RoundedRegion {
 public:
  RoundedRegion(at::TensorAccessor<Real, 1> roi, at::IntArrayRef sizes, const Pooling& how)
      : rows_(bins_along(roi[2], roi[4], how.rows, sizes[2], how)),
        columns_(bins_along(roi[1], roi[3], how.columns, sizes[3], how)),
        takes_mean_(how.is_position_sensitive) {}

  std::pair<Real, std::int64_t> pool(const Plane<Real>& plane, std::int64_t row, std::int64_t column) const {
    const auto [top, bottom] = rows_[row];
    const auto [left, right] = columns_[column];
    if (bottom <= top || right <= left) return {0, -1};
    Real sum = 0;
    std::pair<Real, std::int64_t> largest{-std::numeric_limits<float>::max(), -1};
    for (auto y = top; y < bottom; ++y) {
      for (auto x = left; x < right; ++x) {
        sum += plane[y][x];
        if (plane[y][x] > largest.first) largest = {plane[y][x], y * plane.size(1) + x};
      }
    }
    if (takes_mean_) return {sum / static_cast<Real>((bottom - top) * (right - left)), 0};
    return largest;
  }

 private:
  using Bins = std::vector<std::pair<std::int64_t, std::int64_t>>;

  /// The position-sensitive form leaves out the last pixel of the region, and of the image.
  static Bins bins_along(Real from, Real to, std::int64_t count, std::int64_t size, const Pooling& how) {
    const std::int64_t last = how.is_position_sensitive ? 0 : 1;
    const std::int64_t start = std::lround(from * static_cast<Real>(how.scale));
    const auto extent = std::max<std::int64_t>(std::lround(to * static_cast<Real>(how.scale)) - start + last, 1);
    const Real width = static_cast<Real>(extent) / static_cast<Real>(count);
    const auto within_image = [&](Real offset) {
      return std::min(std::max<std::int64_t>(start + static_cast<std::int64_t>(offset), 0), size - 1 + last);
    };
    Bins bins;
    for (std::int64_t bin = 0; bin < count; ++bin) {
      bins.emplace_back(within_image(std::floor(static_cast<Real>(bin) * width)),
                        within_image(std::ceil(static_cast<Real>(bin + 1) * width)));
    }
    return bins;
  }

  Bins rows_;
  Bins columns_;
  bool takes_mean_;
};

template <template <class> class Region, class Real>
void pool_each(const at::Tensor& input, const at::Tensor& rois, const Pooling& how, const Pooled& result) {
  const auto images = input.accessor<Real, 4>();
  const auto regions = rois.accessor<Real, 2>();
  auto values = std::get<0>(result).accessor<Real, 4>();
  auto sources = std::get<1>(result).accessor<std::int32_t, 4>();
  for_each_in_parallel(rois.size(0), [&](std::size_t number) {
    const auto index = static_cast<std::int64_t>(number);
    const Region<Real> region(regions[index], input.sizes(), how);
    const auto image = images[static_cast<std::int64_t>(regions[index][0])];
    for (std::int64_t channel = 0; channel < values.size(1); ++channel) {
      for (std::int64_t bin = 0; bin < how.rows * how.columns; ++bin) {
        const auto [row, column] = std::div(bin, how.columns);
        const auto read = how.is_position_sensitive ? channel * how.rows * how.columns + bin : channel;
        const auto [value, place] = region.pool(image[read], row, column);
        values[index][channel][row][column] = value;
        sources[index][channel][row][column] = static_cast<std::int32_t>(how.is_position_sensitive ? read : place);
      }
    }
  });
}

template <template <class> class Region>
Pooled pooled(const at::Tensor& input, const at::Tensor& rois, const Pooling& how) {
  TORCH_CHECK(input.dim() == 4 && rois.dim() == 2 && rois.size(1) == 5 && how.rows > 0 && how.columns > 0,
              "pooling over regions takes a batch of images and [k, 5] regions, not ", input.sizes(), " and ",
              rois.sizes());
  const auto per_channel = how.is_position_sensitive ? how.rows * how.columns : 1;
  TORCH_CHECK(input.size(1) % per_channel == 0, "the channels must be a multiple of the number of bins");
  const auto images = widened(input, input);
  const auto regions = widened(rois, input);
  TORCH_CHECK((regions.select(1, 0).gt(-1) & regions.select(1, 0).lt(input.size(0))).all().item<bool>(),
              "a region names an image that the batch does not have");

  const auto values = at::empty({rois.size(0), input.size(1) / per_channel, how.rows, how.columns}, images.options());
  const Pooled result{values, at::empty_like(values, at::kInt)};
  (images.scalar_type() == at::kDouble ? pool_each<Region, double> : pool_each<Region, float>)(images, regions, how,
                                                                                               result);
  return {values.to(input.options()), std::get<1>(result).to(input.device())};
}

}  // namespace

at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, std::int64_t pooled_height,
                     std::int64_t pooled_width, std::int64_t sampling_ratio, bool aligned) {
  return std::get<0>(
      pooled<SampledRegion>(input, rois, {spatial_scale, pooled_height, pooled_width, false, sampling_ratio, aligned}));
}

Pooled ps_roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, std::int64_t pooled_height,
                    std::int64_t pooled_width, std::int64_t sampling_ratio) {
  return pooled<SampledRegion>(input, rois, {spatial_scale, pooled_height, pooled_width, true, sampling_ratio, true});
}

Pooled roi_pool(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, std::int64_t pooled_height,
                std::int64_t pooled_width) {
  return pooled<RoundedRegion>(input, rois, {spatial_scale, pooled_height, pooled_width, false});
}

Pooled ps_roi_pool(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, std::int64_t pooled_height,
                   std::int64_t pooled_width) {
  return pooled<RoundedRegion>(input, rois, {spatial_scale, pooled_height, pooled_width, true});
}

}  // namespace kiln::torchvision
