#pragma once

#include <span>

namespace kiln {

/// Becomes the user's Python, running the bundled package on the arguments of `kiln capture`. Throws if it cannot.
[[noreturn]] void become_capture(std::span<char* const> arguments);

}  // namespace kiln
