#pragma once

#include <kiln/checkpoint/loading_rules.hpp>
#include <kiln/support/json.hpp>

namespace kiln::binding {

/// A conversion from its record: the operators that the library ran on the saved tensors.
Conversion parse_conversion(const Json& record);

}  // namespace kiln::binding
