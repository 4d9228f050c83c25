#pragma once

#include <string>

#include <kiln/kiln.hpp>

namespace kiln::commands {

/// The `[[input]]` tables of a method whose inputs the model file records.
std::string recorded_input_tables(const Model& model, const std::string& method);

/// Tables for the user to fill in, for one whose inputs it does not record. Empty if the method needs none.
std::string blank_input_tables(const Model& model, const std::string& method);

}  // namespace kiln::commands
