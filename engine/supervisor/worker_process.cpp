#include "supervisor/worker_process.hpp"

#include <array>
#include <csignal>
#include <filesystem>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <kiln/support/error.hpp>

#include "cli/installation.hpp"

namespace kiln {
namespace {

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

WorkerProcess::WorkerProcess(char* const* arguments) {
  const auto program = worker_program();
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "cannot open a socket");
  channel_ = std::make_unique<Channel>(ends[0]);
  const Channel theirs(ends[1]);
  const pid_t supervisor = ::getpid();
  id_ = checked(::fork(), "cannot start the worker");
  if (id_ == 0) become_worker(program.c_str(), arguments, theirs.descriptor(), supervisor);
}

WorkerEnd WorkerProcess::kill() noexcept {
  if (id_ == 0) return {};
  ::kill(id_, SIGKILL);
  int status = 0;
  ::waitpid(std::exchange(id_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 0, WIFSIGNALED(status) ? WTERMSIG(status) : 0};
}

}  // namespace kiln
