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

// The operator that shows its operand to the session. Only a scratch copy of a file has it.
inline constexpr const char* tap_domain = "kiln.verification";
inline constexpr const char* tap_operator = "Tap";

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

  /// For each value that the file taps, what it was each time that the last run computed it.
  using Tapped = std::map<std::string, Values>;
  Tapped take_tapped() const;

 private:
  struct Taps;

  std::unique_ptr<Taps> taps_;
  std::unique_ptr<Ort::Session> session_;
};

std::string runtime_version();

/// Whether ONNX Runtime has a kernel for every node of a serialised model.
bool runtime_accepts(const std::string& model);

}  // namespace kiln::onnx
