#pragma once

#include <memory>

#include <sys/types.h>

#include "protocol/channel.hpp"

namespace kiln {

struct WorkerEnd {
  int exit_code = 0;
  int signal = 0;  ///< The signal that ended it, or zero.
};

/// A worker, started with the supervisor's own arguments. It outlives neither this object nor this process.
class WorkerProcess {
 public:
  explicit WorkerProcess(char* const* arguments);
  ~WorkerProcess() { kill(); }
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  Channel& channel() { return *channel_; }

  /// Ends it, if it has not ended by itself, and says how it did.
  WorkerEnd kill() noexcept;

 private:
  std::unique_ptr<Channel> channel_;
  pid_t id_ = 0;
};

}  // namespace kiln
