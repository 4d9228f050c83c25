#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <kiln/onnx/value.hpp>

namespace kiln::onnx {

/// An ONNX file, by whoever it was written.
struct StoredModel {
  struct Port {
    std::string name;
    std::string type;
    std::optional<Shape> shape;
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Those of the types that kiln computes with. Their elements lie in the mapped file, and may be misaligned.
  std::vector<std::pair<std::string, Value>> initializers;
  std::map<std::string, std::int64_t> operators;
  std::map<std::string, std::int64_t> opsets;
  std::map<std::string, std::string> metadata;
  std::string outline;  ///< All of the file but its metadata and the elements of those initializers.
};

/// Nothing if the file is no ONNX model.
std::optional<StoredModel> read_model(const std::filesystem::path& path);

}  // namespace kiln::onnx
