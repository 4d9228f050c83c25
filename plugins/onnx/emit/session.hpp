#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <kiln/onnx/value.hpp>

namespace Ort {  // NOLINT(readability-identifier-naming)
struct Session;
}

namespace kiln::onnx {

/// A file opened in ONNX Runtime, with the optimisations that its users get by default. Tensors are constant values.
class Session {
 public:
  /// Whether the runtime copies matrices into its kernels' layout once, as by default, or piece by piece in each run.
  enum class Packing : std::uint8_t { Once, EachRun };

  Session(const std::filesystem::path& file, const std::vector<std::filesystem::path>& libraries, int threads,
          Packing packing = Packing::Once);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// The tensors of each output: one, or the items of a sequence.
  std::vector<Values> run(const std::map<std::string, Value>& inputs, const std::vector<std::string>& outputs) const;

 private:
  std::unique_ptr<Ort::Session> session_;
};

std::string runtime_version();

/// Whether ONNX Runtime has a kernel for every node of a serialised model.
bool runtime_accepts(const std::string& model);

}  // namespace kiln::onnx
