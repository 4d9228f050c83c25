#include <cstdlib>

#include <malloc.h>

extern "C" {

/// jemalloc's options, which MALLOC_CONF overrides. A short run touches most pages once, so faults are much of its
/// time.
[[gnu::visibility("default")]] const char* malloc_conf = "thp:always";

/// conda-forge's jemalloc replaces `free` but not this function, so freeing what glibc's gives would crash.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
[[gnu::visibility("default")]] void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ::memalign(alignment, size);
}
}
