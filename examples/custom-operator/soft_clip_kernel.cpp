// ONNX Runtime's kernel for `com.example.SoftClip`. The `onnx` stage loads it through `runtime_libraries`.
#include <algorithm>
#include <cmath>
#include <memory>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_lite_custom_op.h>

namespace {

struct SoftClip {
  SoftClip(const OrtApi* /*api*/, const OrtKernelInfo* info)
      : limit(Ort::ConstKernelInfo(info).GetAttribute<float>("limit")) {}

  // NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime calls it by this name
  void Compute(const Ort::Custom::Tensor<float>& x, Ort::Custom::Tensor<float>& y) {
    std::transform(x.Data(), x.Data() + x.NumberOfElement(), y.Allocate(x.Shape()),
                   [&](float value) { return std::tanh(value / limit) * limit; });
  }

  float limit;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime looks it up by this name
extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* api) {
  Ort::InitApi(api->GetApi(ORT_API_VERSION));
  static const std::unique_ptr<Ort::Custom::OrtLiteCustomOp> kernel(
      Ort::Custom::CreateLiteCustomOp<SoftClip>("SoftClip", "CPUExecutionProvider"));
  static const auto domain = [] {
    Ort::CustomOpDomain named("com.example");
    named.Add(kernel.get());
    return named;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}
