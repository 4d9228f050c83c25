// Defines torchvision's operators, whose own library is built for Python's PyTorch and not for this LibTorch.
#include <string>

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <kiln/model/operators.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/plugin.hpp>

#include "kernels.hpp"

namespace kiln::torchvision {
namespace {

/// A scripted detector names it in the code for its losses, and would not load without it.
at::Tensor only_declared(const at::Tensor& /*first*/, const at::Tensor& /*second*/) {
  throw Error("kiln cannot compute `torchvision::box_iou_rotated`", "list a library that does in `op_libraries`");
}

class Kernels final : public Operators {
 public:
  Kernels() {
    const std::string region = "Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width";
    define("nms", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor", nms);
    define("box_iou_rotated", "(Tensor boxes1, Tensor boxes2) -> Tensor", only_declared);
    define("roi_align", "(" + region + ", int sampling_ratio, bool aligned) -> Tensor", roi_align);
    define("ps_roi_align", "(" + region + ", int sampling_ratio) -> (Tensor, Tensor)", ps_roi_align);
    define("roi_pool", "(" + region + ") -> (Tensor, Tensor)", roi_pool);
    define("ps_roi_pool", "(" + region + ") -> (Tensor, Tensor)", ps_roi_pool);
    define(
        "deform_conv2d",
        "(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, int stride_h, int stride_w, "
        "int pad_h, int pad_w, int dilation_h, int dilation_w, int groups, int offset_groups, bool use_mask) -> Tensor",
        deform_conv2d);
  }

 private:
  template <class Kernel>
  void define(const std::string& name, const std::string& signature, Kernel* kernel) {
    if (c10::Dispatcher::singleton().findSchema({"torchvision::" + name, ""})) return;
    library_.def((name + signature).c_str());
    library_.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, kernel));
  }

  torch::Library library_{torch::Library::FRAGMENT, "torchvision", std::nullopt, __FILE__, __LINE__};
};

}  // namespace

KILN_OPERATORS(Kernels, "torchvision")

}  // namespace kiln::torchvision
