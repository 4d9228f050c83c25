#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// Where a tensor's elements lie in a run of bytes. Offset and strides count elements.
struct TensorLayout {
  at::ScalarType dtype{};
  std::vector<std::int64_t> sizes;
  std::optional<std::vector<std::int64_t>> strides;  ///< Row-major if absent.
  std::int64_t offset = 0;
  bool big_endian = false;
  bool stays_mapped = false;  ///< Even if it is unaligned, and so fit only to be copied from as bytes.
};

/// The bytes that a row-major tensor fills. Throws if its sizes are impossible.
std::size_t dense_size(const TensorLayout& layout);

/// A view of `storage`, or a copy if that is unaligned or big-endian. Throws if the layout reaches outside.
at::Tensor tensor_in(const Bytes& storage, const TensorLayout& layout);

/// A NumPy array, given its type as in "<f4". Nothing if its elements are not numbers.
std::optional<at::Tensor> numpy_array(const Bytes& data, std::string_view type, std::vector<std::int64_t> shape,
                                      bool column_major, bool stays_mapped = false);

}  // namespace kiln
