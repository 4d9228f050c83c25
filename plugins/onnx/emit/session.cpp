#include "emit/session.hpp"

#include <utility>

#include <onnxruntime_cxx_api.h>

namespace kiln::onnx {
namespace {

const Ort::Env& environment() {
  // Failures arrive as exceptions, so its own log would only repeat them.
  static const Ort::Env instance(ORT_LOGGING_LEVEL_FATAL, "kiln");
  return instance;
}

Ort::SessionOptions session_options(int threads) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads).SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  // Spinning threads would hold the cores that LibTorch runs the model on in between.
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  // Its arena would never give back a weight that it has repacked.
  options.AddConfigEntry("session.use_device_allocator_for_initializers", "1");
  return options;
}

Ort::Value borrowed(const Value& constant) {
  Ints sizes;
  for (const auto& dim : constant.shape()) sizes.push_back(dim.size.value());
  const auto bytes = constant.facts().data->bytes;
  auto* elements = const_cast<char*>(bytes.data());  // NOLINT(cppcoreguidelines-pro-type-const-cast): only read
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), elements,
                                  bytes.size(), sizes.data(), sizes.size(),
                                  static_cast<ONNXTensorElementDataType>(constant.type()));
}

Value copied(Ort::ConstValue tensor) {
  const auto info = tensor.GetTensorTypeAndShapeInfo();
  Shape shape;
  for (const auto size : info.GetShape()) shape.push_back({size});
  const auto* first = static_cast<const char*>(tensor.GetTensorRawData());
  const auto bytes = std::make_shared<const std::vector<char>>(first, first + tensor.GetTensorSizeInBytes());
  return Value({.type = static_cast<Type>(info.GetElementType()),
                .shape = shape,
                .data = std::make_shared<Data>(std::string_view(bytes->data(), bytes->size()), bytes)});
}

}  // namespace

struct TapKernel {
  std::string value;
  Session::Tapped* seen;

  void Compute(OrtKernelContext* raw) const {  // NOLINT(readability-identifier-naming): the runtime's name
    const Ort::KernelContext context(raw);
    (*seen)[value].push_back(copied(context.GetInput(0)));
    context.GetOutput(0, Ints{0});
  }
};

// NOLINTBEGIN(readability-identifier-naming,readability-convert-member-functions-to-static): the runtime's names
struct Session::Taps : Ort::CustomOpBase<Taps, TapKernel> {
  const char* GetName() const { return tap_operator; }
  std::size_t GetInputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(std::size_t /*index*/) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  }
  std::size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetOutputType(std::size_t /*index*/) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL; }
  void* CreateKernel(const OrtApi& /*api*/, const OrtKernelInfo* info) const {
    return new TapKernel{Ort::ConstKernelInfo(info).GetAttribute<std::string>("value"), &seen};
  }

  Ort::CustomOpDomain domain{tap_domain};
  mutable Tapped seen;
};
// NOLINTEND(readability-identifier-naming,readability-convert-member-functions-to-static)

Session::Session(const std::filesystem::path& file, const std::vector<std::filesystem::path>& libraries, int threads,
                 Packing packing)
    : taps_(std::make_unique<Taps>()) {
  const auto& shared = environment();
  auto options = session_options(threads);
  if (packing == Packing::EachRun) options.AddConfigEntry("session.disable_prepacking", "1");
  for (const auto& library : libraries) options.RegisterCustomOpsLibrary(library.c_str());
  taps_->domain.Add(taps_.get());
  options.Add(taps_->domain);
  session_ = std::make_unique<Ort::Session>(shared, file.c_str(), options);
}

Session::~Session() = default;

std::vector<Values> Session::run(const std::map<std::string, Value>& inputs,
                                 const std::vector<std::string>& outputs) const {
  std::vector<const char*> input_names;
  std::vector<Ort::Value> tensors;
  for (const auto& [name, value] : inputs) {
    input_names.push_back(name.c_str());
    tensors.push_back(borrowed(value));
  }
  std::vector<const char*> output_names;
  for (const auto& name : outputs) output_names.push_back(name.c_str());

  std::vector<Values> results;
  for (const auto& output : session_->Run(Ort::RunOptions(), input_names.data(), tensors.data(), tensors.size(),
                                          output_names.data(), output_names.size())) {
    auto& items = results.emplace_back();
    if (output.IsTensor()) {
      items.push_back(copied(output.GetConst()));
      continue;
    }
    for (std::size_t i = 0; i < output.GetCount(); ++i)
      items.push_back(copied(output.GetValue(static_cast<int>(i), Ort::AllocatorWithDefaultOptions()).GetConst()));
  }
  return results;
}

Session::Tapped Session::take_tapped() const { return std::exchange(taps_->seen, {}); }

std::string runtime_version() { return Ort::GetVersionString(); }

bool runtime_accepts(const std::string& model) {
  try {
    const auto& shared = environment();
    auto options = session_options(1);
    options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
    const Ort::Session loaded(shared, model.data(), model.size(), options);
    return true;
  } catch (const Ort::Exception&) {
    return false;
  }
}

}  // namespace kiln::onnx
