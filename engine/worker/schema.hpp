#pragma once

#include <string>

namespace kiln {

/// A JSON Schema for pipeline files, with the options that the known stages declare.
std::string pipeline_schema();

}  // namespace kiln
