// Deformable convolution: each tap of the kernel reads the image at a place of its own.
#include <array>

#include "kernels.hpp"

namespace kiln::torchvision {
namespace {

/// `planes` is [images, groups, channels, height, width], and the places are [images, groups, 1, count]. What lies
/// outside a plane is zero.
at::Tensor sampled_at(const at::Tensor& planes, const at::Tensor& y, const at::Tensor& x) {
  const auto height = planes.size(3);
  const auto width = planes.size(4);
  auto sum = at::zeros({}, planes.options());
  for (const auto& row : {y.floor(), y.floor() + 1}) {
    for (const auto& column : {x.floor(), x.floor() + 1}) {
      const auto is_inside = row.ge(0) & row.lt(height) & column.ge(0) & column.lt(width);
      const auto place = at::where(is_inside, row.to(at::kLong) * width + column.to(at::kLong), 0);
      const auto share = at::where(is_inside, (1 - (y - row).abs()) * (1 - (x - column).abs()), 0);
      sum = sum + planes.flatten(3).gather(3, place.expand({-1, -1, planes.size(2), -1})) * share;
    }
  }
  return sum;
}

}  // namespace

at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                         const at::Tensor& mask, const at::Tensor& bias, std::int64_t stride_h, std::int64_t stride_w,
                         std::int64_t pad_h, std::int64_t pad_w, std::int64_t dilation_h, std::int64_t dilation_w,
                         std::int64_t groups, std::int64_t offset_groups, bool use_mask) {
  TORCH_CHECK(input.dim() == 4 && weight.dim() == 4 && groups > 0 && offset_groups > 0 && stride_h > 0 && stride_w > 0,
              "deform_conv2d takes images and a weight of four dimensions, and positive groups and strides");
  const auto images = input.size(0);
  const auto taps = weight.size(2) * weight.size(3);
  const auto rows = (input.size(2) + 2 * pad_h - dilation_h * (weight.size(2) - 1) - 1) / stride_h + 1;
  const auto columns = (input.size(3) + 2 * pad_w - dilation_w * (weight.size(3) - 1) - 1) / stride_w + 1;
  const std::array<std::int64_t, 4> wanted{images, offset_groups * taps * 2, rows, columns};
  TORCH_CHECK(offset.sizes() == at::IntArrayRef(wanted), "the offsets of deform_conv2d are ", offset.sizes(), ", not ",
              at::IntArrayRef(wanted));

  const auto tap = at::arange(taps).view({taps, 1, 1});
  const auto shifts = widened(offset, input).view({images, offset_groups, 1, taps, 2, rows, columns});
  const auto y = shifts.select(4, 0) +
                 (tap.div(weight.size(3), "floor") * dilation_h + at::arange(rows).view({rows, 1}) * stride_h - pad_h);
  const auto x = shifts.select(4, 1) + (tap % weight.size(3) * dilation_w + at::arange(columns) * stride_w - pad_w);
  auto samples = sampled_at(widened(input, input).unflatten(1, {offset_groups, input.size(1) / offset_groups}),
                            y.flatten(3), x.flatten(3));
  if (use_mask) samples = samples * widened(mask, input).view({images, offset_groups, 1, taps * rows * columns});

  const auto filters = widened(weight, input).view({groups, weight.size(0) / groups, weight.size(1) * taps});
  const auto sums = at::matmul(filters, samples.view({images, groups, filters.size(2), rows * columns}));
  return (sums.reshape({images, weight.size(0), rows, columns}) + widened(bias, input).view({-1, 1, 1}))
      .to(input.options());
}

}  // namespace kiln::torchvision
