// A custom operator, `example::soft_clip`, and its ONNX lowering.
#include <ATen/ATen.h>
#include <torch/library.h>

#include <kiln/onnx.hpp>

TORCH_LIBRARY(example, library) {
  library.def("soft_clip(Tensor x, float limit, bool fused) -> Tensor",
              [](const at::Tensor& x, double limit, bool /*fused*/) { return (x / limit).tanh() * limit; });
}

namespace {

using namespace kiln::onnx;

Argument lower_soft_clip(const Call& call) {
  const auto x = call.tensor("x");
  const auto limit = call.constant<double>("limit");
  if (!call.flag("fused")) return emit("Tanh", {x / limit}) * limit;

  // An operator of another domain needs a kernel in the runtime: see soft_clip_kernel.cpp.
  const Operation fused{.name = "SoftClip",
                        .inputs = {x},
                        .attributes = {{"limit", limit}},
                        .domain = "com.example",
                        .results = {{.type = x.type(), .shape = x.shape()}}};
  return Builder::current().add(fused).front();
}

class ExampleLowerings final : public Lowerings {
 public:
  void add_to(Table& table) const override { table.add("example::soft_clip", lower_soft_clip); }
};

}  // namespace

KILN_ONNX_LOWERINGS(ExampleLowerings, "example")
