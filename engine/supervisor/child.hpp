#pragma once

// Other programs, run one at a time.

#include <functional>
#include <system_error>

#include <kiln/support/error.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

/// Becomes the program that the first word names. It returns only to say why it could not.
std::error_code become(Names command);

/// Calls `start` in a new process, which it is to turn into a program, and waits for the end of that. A signal that
/// asks this process to stop is passed on, and the program does not outlive it.
Status run_child(const std::function<void()>& start);

}  // namespace kiln
