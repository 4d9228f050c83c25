#pragma once

// The columns that `kiln data` stores in several tensors, named "COLUMN:PART". docs/data.md has the format.

#include <optional>
#include <string>

#include <kiln/kiln.hpp>

namespace kiln::tensor_files {

bool is_part_of_packed_column(const std::string& key);

/// The column whose main part has this key in a dictionary, if there is one. `owner` is the dictionary's own name.
std::optional<Column> packed_column(const Datum& dictionary, const std::string& key, const std::string& owner);

/// A copy of some mapped rows, which need not be aligned. Their pages are given back.
at::Tensor copied(const at::Tensor& mapped);

}  // namespace kiln::tensor_files
