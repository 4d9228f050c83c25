#pragma once

#include <string>

#include <kiln/support/json.hpp>

namespace kiln {

/// A report as one page that needs no script and no other file.
std::string report_page(const Json& report);

}  // namespace kiln
