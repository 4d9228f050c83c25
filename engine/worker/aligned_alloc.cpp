// conda-forge's jemalloc replaces `free` but not this function, so freeing what glibc's gives would crash.
#include <cstdlib>

#include <malloc.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" [[gnu::visibility("default")]] void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ::memalign(alignment, size);
}
