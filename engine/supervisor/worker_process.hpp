#pragma once

#include <functional>

#include <kiln/events.hpp>

namespace kiln {

struct WorkerEnd {
  int exit_code = 0;
  int signal = 0;       ///< The signal that ended it, or zero.
  int stop_signal = 0;  ///< The signal that asked the supervisor to stop, or zero.
};

/// Runs the worker with the supervisor's own arguments, passing its events on and calling `tick` while it waits.
WorkerEnd run_worker(char* const* arguments, Observer& observer, const std::function<void()>& tick);

}  // namespace kiln
