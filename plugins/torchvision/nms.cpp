// Non-maximum suppression.
#include <algorithm>
#include <vector>

#include "kernels.hpp"

namespace kiln::torchvision {
namespace {

template <class Real>
struct Box {
  Real left;
  Real top;
  Real right;
  Real bottom;

  Real area() const { return (right - left) * (bottom - top); }

  Real overlap_with(const Box& other) const {
    const auto shared = std::max<Real>(0, std::min(right, other.right) - std::max(left, other.left)) *
                        std::max<Real>(0, std::min(bottom, other.bottom) - std::max(top, other.top));
    return shared / (area() + other.area() - shared);
  }
};

template <class Real>
at::Tensor unsuppressed(const at::Tensor& boxes, const at::Tensor& order, double threshold) {
  const auto corners = boxes.accessor<Real, 2>();
  const auto best_first = order.accessor<std::int64_t, 1>();
  std::vector<Box<Real>> kept;
  std::vector<std::int64_t> indices;
  for (std::int64_t rank = 0; rank < order.size(0); ++rank) {
    const auto row = corners[best_first[rank]];
    const Box<Real> box{row[0], row[1], row[2], row[3]};
    if (std::ranges::any_of(kept, [&](const Box<Real>& better) { return better.overlap_with(box) > threshold; }))
      continue;
    kept.push_back(box);
    indices.push_back(best_first[rank]);
  }
  return at::tensor(indices);
}

}  // namespace

at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold) {
  TORCH_CHECK(boxes.dim() == 2 && boxes.size(1) == 4 && scores.dim() == 1 && scores.size(0) == boxes.size(0),
              "nms takes [n, 4] boxes and n scores, not ", boxes.sizes(), " and ", scores.sizes());
  const auto order = scores.cpu().argsort(/*stable=*/true, 0, /*descending=*/true);
  const auto choose = boxes.scalar_type() == at::kDouble ? unsuppressed<double> : unsuppressed<float>;
  return choose(widened(boxes, boxes), order, iou_threshold).to(boxes.device());
}

}  // namespace kiln::torchvision
