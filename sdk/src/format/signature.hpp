#pragma once

#include <kiln/format/contents.hpp>

namespace kiln {

/// The reverse of `signature_text`.
Contents::Method parse_signature(std::string_view text);

}  // namespace kiln
