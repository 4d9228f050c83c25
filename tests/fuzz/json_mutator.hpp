#pragma once

#include <string>
#include <string_view>

namespace kiln::fuzz {

/// JSON with one value moved, dropped, renamed or changed. Changes to its bytes would seldom get past the syntax.
std::string mutated_json(std::string_view text, unsigned seed);

}  // namespace kiln::fuzz
