#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <kiln/kiln.hpp>

namespace kiln::save::triton {

inline constexpr std::int64_t any_size = -1;

/// An input or an output, in Triton's terms.
struct Tensor {
  std::string name;
  std::string type;
  std::vector<std::int64_t> shape;  ///< With the batch.
};

/// How Triton would call a verified file.
struct Interface {
  /// Throws, with the way out, if Triton cannot call it.
  Interface(const Context& context, const std::filesystem::path& staged);

  bool is_onnx = false;
  bool takes_dictionary = false;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  /// Whether so many requests may be joined along the first axis: each must get the answer that it would get alone.
  std::function<bool(std::int64_t)> takes_batch;
};

}  // namespace kiln::save::triton
