#include "supervisor/stopping.hpp"

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <format>

#include <unistd.h>

namespace kiln {
namespace {

volatile std::sig_atomic_t received_signal = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// The kernel spares process 1, as in a container, every signal that it has no handler for.
[[noreturn]] void exit_as_if_killed(int number) { std::_Exit(128 + number); }

}  // namespace

void obey_signals_as_first_process() {
  if (::getpid() != 1) return;
  for (const int number : {SIGINT, SIGTERM}) (void)std::signal(number, exit_as_if_killed);
}

void catch_stop_signals() {
  for (const int number : {SIGINT, SIGTERM})
    (void)std::signal(number, [](int received) { received_signal = received; });
  // A write that cannot succeed then fails with an error, in the workers too.
  for (const int number : {SIGXFSZ, SIGPIPE}) (void)std::signal(number, SIG_IGN);
  (void)std::signal(SIGCHLD, SIG_DFL);  // If it was inherited as ignored, no worker's status could be had.
}

int stop_signal() { return received_signal; }

void obey_stop_signal() {
  if (received_signal == 0) return;
  (void)std::signal(received_signal, SIG_DFL);
  (void)std::raise(received_signal);
  exit_as_if_killed(received_signal);
}

std::string describe_signal(int number) { return std::format("signal {} ({})", number, ::strsignal(number)); }

}  // namespace kiln
