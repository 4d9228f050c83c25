#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "protocol/messages.hpp"

namespace kiln {

/// An order, and who hears of it.
struct Task {
  Order order;
  std::function<void(const Event&)> notify;
  std::function<void(const Reply&)> finish;  ///< With an empty reply if the worker was lost.
};

/// Workers that each serve many tasks, so that LibTorch starts once. One that is lost fails its task, and is replaced.
class Pool {
 public:
  /// `tick` is called several times a second while tasks run. `timeout` is in seconds, for each task.
  Pool(char* const* arguments, std::optional<double> timeout, std::function<void()> tick);
  ~Pool();

  /// Performs `task_at(0)` and the rest, at most `width` at a time. After a stop signal it starts no more.
  void perform(std::size_t count, std::size_t width, const std::function<Task(std::size_t)>& task_at);

 private:
  class Seat;

  char* const* arguments_;
  std::optional<double> timeout_;
  std::function<void()> tick_;
  std::vector<std::unique_ptr<Seat>> seats_;
};

}  // namespace kiln
