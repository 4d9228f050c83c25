#pragma once

#include <optional>

#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// A copy in a nameless temporary file, whose pages can be given back like those of any mapped file. It starts on a
/// page. Nothing if there is no room for it.
std::optional<Bytes> scratch_copy(std::string_view bytes);

}  // namespace kiln
