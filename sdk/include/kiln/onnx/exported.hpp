#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include <kiln/stage/context.hpp>

namespace kiln::onnx {

/// The ONNX model that the `onnx` stage made.
class Exported {
 public:
  virtual ~Exported() = default;

  virtual std::int64_t opset() const = 0;
  virtual Names input_names() const = 0;
  virtual Names output_names() const = 0;
  /// How many nodes there are of each operator.
  virtual std::map<std::string, std::int64_t> operators() const = 0;
  /// Writes a `ModelProto`, and beside it any external data.
  virtual void write(const std::filesystem::path& path, const std::map<std::string, std::string>& metadata) const = 0;
};

inline constexpr Slot<std::shared_ptr<const Exported>> exported_model{"onnx", /*derives_from_model=*/true};

}  // namespace kiln::onnx
