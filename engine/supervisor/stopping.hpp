#pragma once

#include <string>

namespace kiln {

/// Lets SIGINT and SIGTERM end process 1 as they do any other.
void obey_signals_as_first_process();

/// From now on, SIGINT and SIGTERM only ask the supervisor to stop.
void catch_stop_signals();

/// The signal that has asked, or zero.
int stop_signal();

/// Dies of that signal if there was one, which tells a calling shell to stop too.
void obey_stop_signal();

/// "signal 15 (Terminated)"
std::string describe_signal(int number);

}  // namespace kiln
