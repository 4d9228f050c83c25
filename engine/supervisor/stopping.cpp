#include "supervisor/stopping.hpp"

#include <csignal>
#include <cstring>
#include <format>

namespace kiln {
namespace {

volatile std::sig_atomic_t received_signal = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

}  // namespace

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
}

std::string describe_signal(int number) { return std::format("signal {} ({})", number, ::strsignal(number)); }

}  // namespace kiln
