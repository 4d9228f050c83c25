#include "supervisor/child.hpp"

#include <chrono>
#include <csignal>
#include <iostream>
#include <thread>
#include <utility>
#include <vector>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervisor/stopping.hpp"

namespace kiln {
namespace {

[[noreturn]] void be_child(const std::function<void()>& start, pid_t parent) {
  try {
    if (::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == parent) start();
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    ::_exit(static_cast<int>(status_of(error)));
  }
  ::_exit(static_cast<int>(Status::Failed));
}

}  // namespace

std::error_code become(Names command) {
  std::vector<char*> words;
  for (auto& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  ::execvp(words.front(), words.data());
  return {errno, std::generic_category()};
}

Status run_child(const std::function<void()>& start) {
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) be_child(start, parent);

  int end = 0;
  for (bool is_told = false; ::waitpid(child, &end, WNOHANG) == 0;) {
    if (stop_signal() != 0 && !std::exchange(is_told, true)) ::kill(child, SIGTERM);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (stop_signal() != 0) return Status::Failed;
  if (WIFEXITED(end)) return static_cast<Status>(WEXITSTATUS(end));
  throw Error("the export was ended by " + describe_signal(WTERMSIG(end)),
              WTERMSIG(end) == SIGKILL ? "the machine may be out of memory" : "");
}

}  // namespace kiln
