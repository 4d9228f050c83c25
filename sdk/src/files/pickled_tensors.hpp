#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include <kiln/files/datum.hpp>
#include <kiln/support/mapped_file.hpp>

#include "files/allowance.hpp"
#include "files/pickle.hpp"

namespace kiln {

/// The data that a pickle's persistent ids refer to.
struct Storages {
  Allowance* allowance;
  std::function<Bytes(const std::string& key)> by_key;  ///< Empty where only shapes and types were stored.
  bool big_endian = false;
  /// By key, type, offset and length. An unaligned or big-endian storage is copied, and its tensors share one copy.
  mutable std::map<std::tuple<std::string, at::ScalarType, std::int64_t, std::int64_t>, at::Tensor> opened;
};

/// The element type of a storage's persistent id. A quantized storage counts as its integers.
at::ScalarType storage_dtype(const pickle::Object& id);

/// The content of a bytes object, however its protocol spells one.
std::optional<std::string> pickled_bytes(const pickle::Object& object, Allowance& allowance);

/// The value of a call that rebuilds a tensor, a NumPy array or a NumPy scalar. Nothing for any other object.
std::optional<Datum> pickled_tensor(const pickle::Object& object, const Storages& storages);

}  // namespace kiln
