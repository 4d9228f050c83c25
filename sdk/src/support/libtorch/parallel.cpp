#include <atomic>
#include <exception>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ThreadLocalState.h>

#include <kiln/parallel.hpp>

namespace kiln {
namespace {

/// What a task leaves for the calling thread. LibTorch's handler of warnings is each thread's own.
struct TaskOutcome final : c10::WarningHandler {
  void process(const c10::Warning& warning) override { warnings.push_back(warning); }

  std::vector<c10::Warning> warnings;
  std::exception_ptr failure;
};

}  // namespace

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& task) {
  std::atomic<std::size_t> next = 0;
  std::vector<TaskOutcome> outcomes(count);
  const at::ThreadLocalState callers;
  const auto work = [&](char** /*data*/, const std::int64_t* /*strides*/, std::int64_t /*inner*/,
                        std::int64_t /*outer*/) {
    const at::ThreadLocalStateGuard as_caller(callers);
    for (auto index = next++; index < count; index = next++) {
      const c10::WarningUtils::WarningHandlerGuard deferring(&outcomes[index]);
      try {
        task(index);
      } catch (...) {
        outcomes[index].failure = std::current_exception();
        next = count;
      }
    }
  };
  // at::parallel_for is a template, serial unless compiled for LibTorch's own OpenMP. This loop is in the library.
  const auto lanes = at::empty({std::min<std::int64_t>(at::get_num_threads(), static_cast<std::int64_t>(count))});
  at::TensorIterator::borrowing_nullary_op(lanes).for_each(work, /*grain_size=*/1);
  for (const auto& outcome : outcomes) {
    for (const auto& warning : outcome.warnings) c10::warn(warning);
    if (outcome.failure) std::rethrow_exception(outcome.failure);
  }
}

}  // namespace kiln
