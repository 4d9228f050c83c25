#pragma once

// torchvision's operators on the CPU, for verification. Their arguments are those of its schemas. They compute in
// float32 unless they are given float64, with the same steps as torchvision, so that both round alike.

#include <cstdint>
#include <tuple>

#include <ATen/ATen.h>

namespace kiln::torchvision {

/// The values, and for each the place or the channel that it came from.
using Pooled = std::tuple<at::Tensor, at::Tensor>;

at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold);

at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, std::int64_t pooled_height,
                     std::int64_t pooled_width, std::int64_t sampling_ratio, bool aligned);
Pooled ps_roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, std::int64_t pooled_height,
                    std::int64_t pooled_width, std::int64_t sampling_ratio);
Pooled roi_pool(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, std::int64_t pooled_height,
                std::int64_t pooled_width);
Pooled ps_roi_pool(const at::Tensor& input, const at::Tensor& rois, double spatial_scale, std::int64_t pooled_height,
                   std::int64_t pooled_width);

at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                         const at::Tensor& mask, const at::Tensor& bias, std::int64_t stride_h, std::int64_t stride_w,
                         std::int64_t pad_h, std::int64_t pad_w, std::int64_t dilation_h, std::int64_t dilation_w,
                         std::int64_t groups, std::int64_t offset_groups, bool use_mask);

/// A tensor on the CPU, in the type that the kernels compute in for `input`.
inline at::Tensor widened(const at::Tensor& tensor, const at::Tensor& input) {
  return tensor.to(at::kCPU, input.scalar_type() == at::kDouble ? at::kDouble : at::kFloat).contiguous();
}

}  // namespace kiln::torchvision
