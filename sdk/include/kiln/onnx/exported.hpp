#pragma once

// What the `onnx` stage hands to the stages after it. Unlike the other headers here, this one brings in LibTorch.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include <kiln/onnx/graph.hpp>
#include <kiln/stage/context.hpp>

namespace kiln::onnx {

/// The ONNX model that the `onnx` stage made. It never changes, so targets can share it.
class Exported {
 public:
  virtual ~Exported() = default;

  /// Gives the version of the standard operators.
  virtual std::int64_t opset() const = 0;
  /// Lists the names of the file's inputs.
  virtual Names input_names() const = 0;
  /// Lists the names of the file's outputs.
  virtual Names output_names() const = 0;
  /// Counts the file's nodes by operator.
  virtual std::map<std::string, std::int64_t> operators() const = 0;
  /// Writes a `ModelProto`, and beside it any external data.
  virtual void write(const std::filesystem::path& path, const std::map<std::string, std::string>& metadata) const = 0;

  /// Gives the graph as it will be written, after every rewrite.
  virtual const Graph& graph() const = 0;
  /// Gives a copy whose graph `edit` has changed, and which shares the weights. Put it in the slot, and `save` verifies
  /// and writes it. Messages and listings call the edit by `name`, as they do a rewrite.
  virtual std::shared_ptr<const Exported> edited(const std::string& name,
                                                 const std::function<void(Graph&)>& edit) const = 0;
};

/// Holds the result of the `onnx` stage, or of `Exported::edited`, until a stage changes the outputs.
inline constexpr Slot<std::shared_ptr<const Exported>> exported_model{"onnx", /*derives_from_model=*/true};

}  // namespace kiln::onnx
