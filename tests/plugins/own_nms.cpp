// A user's own `torchvision::nms`, which keeps the two best boxes whatever they overlap.
#include <ATen/ATen.h>
#include <torch/library.h>

TORCH_LIBRARY(torchvision, library) {
  library.def("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
              [](const at::Tensor& /*boxes*/, const at::Tensor& scores, double /*threshold*/) {
                return scores.argsort(0, /*descending=*/true).slice(0, 0, 2);
              });
}
