#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <kiln/support/text.hpp>

namespace kiln {

/// Where a distributed checkpoint has put one entry of the state dictionary.
struct DistributedEntry {
  /// A `torch.save` within a rank's file.
  struct Piece {
    std::string file;
    std::int64_t offset = 0;
    std::int64_t length = 0;
    std::string transform;  ///< Such as a compression. Empty if there is none.
    std::vector<std::int64_t> sizes;
  };

  Names path;                           ///< The keys that lead to it.
  std::optional<at::ScalarType> dtype;  ///< Nothing if it is no tensor.
  std::vector<std::int64_t> sizes;
  std::map<std::vector<std::int64_t>, Piece> pieces;  ///< By the place of their first element.
};

/// By the entries' flat keys.
using DistributedIndex = std::map<std::string, DistributedEntry>;

/// Adds what one pickled index says. A piece that is known already, as another rank's copy is, stays as it is.
void add_to_index(std::string_view pickled, DistributedIndex& index);

}  // namespace kiln
