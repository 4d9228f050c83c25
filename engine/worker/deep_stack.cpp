#include "worker/deep_stack.hpp"

#include <pthread.h>

namespace kiln {

void on_deep_stack(std::function<void()> work) {
  constexpr std::size_t stack_bytes = std::size_t{1} << 30U;
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_attr_t attributes{};
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread{};
  const bool has_started = ::pthread_create(&thread, &attributes, start, &work) == 0;
  ::pthread_attr_destroy(&attributes);
  // A limit on the address space may leave no room for it.
  if (has_started) {
    ::pthread_join(thread, nullptr);
  } else {
    work();
  }
}

}  // namespace kiln
