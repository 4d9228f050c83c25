#pragma once

// `config.pbtxt` as JSON, in the fields that kiln writes or checks.

#include <string>
#include <string_view>

#include <kiln/support/json.hpp>

namespace kiln::save::triton {

/// Passes over all other fields. Throws, with the line, if the text is not in protobuf's format.
Json parse_config(std::string_view text);

std::string config_text(const Json& config);

}  // namespace kiln::save::triton
