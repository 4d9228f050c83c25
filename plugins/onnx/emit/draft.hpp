#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <kiln/onnx/value.hpp>

namespace onnx {
class ModelProto;
}

namespace kiln::onnx {

/// An ONNX model whose weights still lie where the model has them, and go from there straight to the file.
class Draft {
 public:
  /// `initializers` are constants by their names in the graph. `exact_forms` names the exact form of each quick gate.
  Draft(::onnx::ModelProto model, std::vector<std::pair<std::string, Value>> initializers,
        const std::map<std::string, std::string>& exact_forms);

  /// Runs the ONNX library's checker.
  void check() const;

  /// The values that the main graph computes.
  std::set<std::string> computed() const;
  /// The same model, giving these computed values after its outputs.
  Draft exposing(const std::vector<std::string>& names) const;

  bool is_stored_transposed(const std::string& initializer) const { return transposed_.contains(initializer); }
  std::map<std::string, std::int64_t> operators() const;
  /// One line for each node of the main graph.
  std::vector<std::string> listing() const;

  /// Weights that would take the file past protobuf's limit go beside it, in a file named by its content.
  void write(const std::filesystem::path& path, const std::map<std::string, std::string>& metadata) const;

 private:
  /// An initializer's type and sizes in the file.
  Value as_stored(const std::string& name, const Value& initializer) const;

  std::shared_ptr<const ::onnx::ModelProto> model_;
  std::vector<std::pair<std::string, Value>> initializers_;
  std::set<std::string> transposed_;  ///< The initializers that are transposed on their way to the file.
};

}  // namespace kiln::onnx
