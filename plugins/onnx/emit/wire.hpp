#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln::onnx {

/// A serialised message, with the contents of one field apart. Those stay where they lie, so weights are not copied.
struct SplitMessage {
  /// Throws if the bytes are no message.
  SplitMessage(std::string_view message, int field);

  std::string rest;
  std::vector<std::string_view> contents;
};

}  // namespace kiln::onnx
