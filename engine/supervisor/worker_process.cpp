#include "supervisor/worker_process.hpp"

#include <array>
#include <csignal>
#include <filesystem>
#include <system_error>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/installation.hpp"
#include "observers/channel.hpp"

namespace kiln {
namespace {

volatile std::sig_atomic_t stop_signal = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

int checked(int result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

std::filesystem::path worker_program() {
  const auto program = private_folder() / "kiln-worker";
  if (::access(program.c_str(), X_OK) != 0)
    throw Error("kiln's worker is missing: " + program.string(), "build or install kiln again");
  return program;
}

[[noreturn]] void become_worker(const char* program, char* const* arguments, int channel, pid_t supervisor) {
  // The kernel ends the worker with its supervisor, which may be gone already.
  const bool is_tied = ::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == supervisor;
  if (is_tied && ::dup2(channel, channel_descriptor) >= 0 && ::fcntl(channel_descriptor, F_SETFD, 0) == 0)
    ::execv(program, arguments);
  ::_exit(127);
}

}  // namespace

WorkerEnd run_worker(char* const* arguments, Observer& observer, const std::function<void()>& tick) {
  const auto program = worker_program();
  std::array<int, 2> channel{};
  checked(::pipe2(channel.data(), O_CLOEXEC), "cannot open a pipe");
  for (const int number : {SIGINT, SIGTERM}) (void)std::signal(number, [](int received) { stop_signal = received; });
  // A write that cannot succeed then fails with an error, in both processes.
  for (const int number : {SIGXFSZ, SIGPIPE}) (void)std::signal(number, SIG_IGN);

  const pid_t supervisor = ::getpid();
  const pid_t worker = checked(::fork(), "cannot start the worker");
  if (worker == 0) become_worker(program.c_str(), arguments, channel[1], supervisor);
  ::close(channel[1]);

  ChannelReader reader;
  std::array<char, 65536> buffer{};
  for (pollfd waiting{.fd = channel[0], .events = POLLIN};; tick()) {
    if (stop_signal != 0) ::kill(worker, SIGKILL);
    if (::poll(&waiting, 1, 100) <= 0) continue;
    const auto size = ::read(channel[0], buffer.data(), buffer.size());
    if (size <= 0) break;
    reader.feed({buffer.data(), static_cast<std::size_t>(size)}, observer);
  }
  ::close(channel[0]);

  int status = 0;
  checked(::waitpid(worker, &status, 0), "cannot wait for the worker");
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 0, WIFSIGNALED(status) ? WTERMSIG(status) : 0, stop_signal};
}

}  // namespace kiln
