#pragma once

#include <kiln/json.hpp>
#include <kiln/loading_rules.hpp>

namespace kiln::binding {

/// A conversion from its record: the operators that the library ran on the saved tensors.
Conversion parse_conversion(const Json& record);

}  // namespace kiln::binding
