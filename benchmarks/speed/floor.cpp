// What no exporter that verifies can avoid: start LibTorch, copy the checkpoint, sync the copy, and run models.
// usage: floor full|short CHECKPOINT COPY CALLS MODEL...
// For the short proof, the last model gets only the last call.
#include <chrono>
#include <filesystem>
#include <iostream>
#include <span>

#include <ATen/Parallel.h>
#include <onnxruntime_cxx_api.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <kiln/staging.hpp>
#include <kiln/support/mapped_file.hpp>

namespace {

using Calls = c10::ArrayRef<c10::IValue>;

/// Loading TorchScript is left out of the time, since an exporter could do it in a quicker way than this.
void run_torchscript(const std::string& path, Calls calls) {
  const auto start = std::chrono::steady_clock::now();
  static std::map<std::string, torch::jit::Module> loaded;
  if (!loaded.contains(path)) loaded.emplace(path, torch::jit::load(path));
  std::cout << "uncounted " << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << '\n';
  for (const auto& call : calls) loaded.at(path).forward(call.toList().vec());
}

void run_onnx(const std::string& path, Calls calls) {
  const Ort::Env environment;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(at::get_num_threads());
  Ort::Session session(environment, path.c_str(), options);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  for (const auto& call : calls) {
    Ort::IoBinding binding(session);
    const auto names = session.GetInputNames();
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto input = call.toListRef()[i].toTensor();
      const auto type = session.GetInputTypeInfo(i).GetTensorTypeAndShapeInfo().GetElementType();
      binding.BindInput(names[i].c_str(), Ort::Value::CreateTensor(memory, input.data_ptr(), input.nbytes(),
                                                                   input.sizes().data(), input.sizes().size(), type));
    }
    for (const auto& name : session.GetOutputNames()) binding.BindOutput(name.c_str(), memory);
    session.Run(Ort::RunOptions(), binding);
  }
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  kiln::replace_file(arguments.at(2), kiln::map_file(arguments.at(1)).view);

  const auto pickled = kiln::map_file(arguments.at(3));
  const auto calls = torch::jit::pickle_load({pickled.view.begin(), pickled.view.end()});
  const at::NoGradGuard no_grad;
  const torch::jit::GraphOptimizerEnabledGuard no_optimiser(false);
  for (const auto& model : std::span(arguments).subspan(4)) {
    const auto run = model.ends_with(".onnx") ? run_onnx : run_torchscript;
    const bool runs_once = arguments.front() == "short" && &model == &arguments.back();
    const Calls all = calls.toListRef();
    run(model, runs_once ? all.slice(all.size() - 1) : all);
  }
  std::cout.flush();
  std::_Exit(EXIT_SUCCESS);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return EXIT_FAILURE;
}
