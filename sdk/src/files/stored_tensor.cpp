#include "files/stored_tensor.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <format>

#include <ATen/ATen.h>
#include <c10/util/strides.h>

#include <kiln/limits.hpp>
#include <kiln/support/text.hpp>

#include "files/cursor.hpp"
#include "support/libtorch/dtypes.hpp"

namespace kiln {
namespace {

/// `a * b + c` for numbers from a file.
std::int64_t multiply_add(std::int64_t a, std::int64_t b, std::int64_t c) {
  std::int64_t result = 0;
  if (a < 0 || b < 0 || c < 0 || __builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    throw Error("a tensor has an impossible size", "copy or save the file again");
  }
  return result;
}

void swap_byte_order(const at::Tensor& flat) {
  const auto width = static_cast<std::int64_t>(c10::elementSize(c10::toRealValueType(flat.scalar_type())));
  const auto bytes = flat.view(at::kByte).view({-1, width});
  bytes.copy_(bytes.flip(1));
}

}  // namespace

std::size_t dense_size(const TensorLayout& layout) {
  if (layout.sizes.size() > limits::dimensions)
    throw limits::exceeded(std::format("a tensor has more than {} dimensions", limits::dimensions));
  auto size = static_cast<std::int64_t>(c10::elementSize(layout.dtype));
  for (const auto length : layout.sizes) size = multiply_add(size, length, 0);
  return static_cast<std::size_t>(size);
}

at::Tensor tensor_in(const Bytes& storage, const TensorLayout& layout) {
  if (dense_size(layout) == 0) return at::empty(layout.sizes, layout.dtype);
  const auto strides = layout.strides.value_or(at::IntArrayRef(c10::contiguous_strides(layout.sizes)).vec());
  if (strides.size() != layout.sizes.size()) throw Error("a tensor's strides do not match its shape");

  std::int64_t extent = 1;
  for (std::size_t i = 0; i < strides.size(); ++i) extent = multiply_add(layout.sizes[i] - 1, strides[i], extent);
  const auto width = static_cast<std::int64_t>(c10::elementSize(layout.dtype));
  const auto start = multiply_add(layout.offset, width, 0);
  if (std::cmp_greater(multiply_add(extent, width, start), storage.view.size())) {
    throw Error(std::format("a tensor of shape {} reaches beyond its stored data", format_shape(layout.sizes)),
                "copy or save the file again");
  }

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): tensors have no read-only form; the pages are private.
  char* data = const_cast<char*>(storage.view.data()) + start;
  if ((layout.stays_mapped || std::bit_cast<std::intptr_t>(data) % width == 0) && !layout.big_endian) {
    return at::from_blob(data, layout.sizes, strides, [owner = storage.owner](void*) {}, layout.dtype);
  }
  const auto flat = at::empty({extent}, layout.dtype);
  std::memcpy(flat.data_ptr(), data, flat.nbytes());
  if (layout.big_endian) swap_byte_order(flat);
  return flat.as_strided(layout.sizes, strides);
}

std::optional<at::Tensor> numpy_array(const Bytes& data, std::string_view type, std::vector<std::int64_t> shape,
                                      bool column_major, bool stays_mapped) {
  const auto dtype = type.empty() ? std::nullopt : find_dtype(&DtypeSpelling::numpy, type.substr(1));
  if (!dtype) return std::nullopt;
  if (column_major) std::ranges::reverse(shape);
  const TensorLayout layout{.dtype = *dtype,
                            .sizes = std::move(shape),
                            .big_endian = type.starts_with('>'),
                            .stays_mapped = stays_mapped && !column_major};
  if (dense_size(layout) > data.view.size()) throw CutShort();
  const auto array = tensor_in(data, layout);
  std::vector<std::int64_t> reversed;
  for (auto axis = array.dim(); axis-- > 0;) reversed.push_back(axis);
  return column_major ? array.permute(reversed) : array;
}

}  // namespace kiln
