#pragma once

// The commands that need the model's own code run the bundled package in the user's Python.

#include <kiln/support/text.hpp>

namespace kiln {

/// Becomes that Python, running the package on these arguments. Throws if it cannot.
[[noreturn]] void become_python(const Names& arguments);

}  // namespace kiln
