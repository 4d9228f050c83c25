#include "libtorch/plain_linear.hpp"

#include <mutex>

#include <ATen/native/quantized/PackedParams.h>

#include "libtorch/dynamic_kernels.hpp"

namespace kiln::quantize {
namespace {

using PackedLinear = c10::intrusive_ptr<LinearPackedParamsBase>;

class PackedOnFirstUse final : public LinearPackedParamsBase {
 public:
  explicit PackedOnFirstUse(PlainLinear plain) : plain_(std::move(plain)) {}

  std::tuple<at::Tensor, std::optional<at::Tensor>> unpack() override { return {plain_.weight, plain_.bias}; }
  std::optional<at::Tensor> bias() override { return plain_.bias; }

  at::Tensor apply(at::Tensor input, double scale, std::int64_t zero_point) override {
    return kernel().apply(std::move(input), scale, zero_point);
  }
  at::Tensor apply_relu(at::Tensor input, double scale, std::int64_t zero_point) override {
    return kernel().apply_relu(std::move(input), scale, zero_point);
  }
  at::Tensor apply_dynamic(at::Tensor input, bool reduces_range) override {
    return kernel().apply_dynamic(std::move(input), reduces_range);
  }
  at::Tensor apply_dynamic_relu(at::Tensor input, bool reduces_range) override {
    return kernel().apply_dynamic_relu(std::move(input), reduces_range);
  }

 private:
  LinearPackedParamsBase& kernel() {
    std::call_once(has_packed_, [&] {
      use_engine_of(plain_.scheme);
      packed_ = plain_.packed().to<PackedLinear>();
    });
    return *packed_;
  }

  PlainLinear plain_;
  std::once_flag has_packed_;
  PackedLinear packed_;
};

}  // namespace

c10::IValue PlainLinear::packed() const {
  return call_operator(weight.is_quantized() ? "quantized::linear_prepack" : "quantized::linear_prepack_fp16",
                       {weight, bias});
}

c10::IValue PlainLinear::packed_on_first_use() const {
  return PackedLinear(c10::make_intrusive<PackedOnFirstUse>(*this));
}

}  // namespace kiln::quantize
