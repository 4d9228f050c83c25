#include <cstdlib>

#include <malloc.h>

extern "C" {

/// jemalloc's options, which MALLOC_CONF overrides. A short run touches most pages once, so faults are much of its
/// time. For that, too, a block of up to 64 MiB is used again before it is given back.
[[gnu::visibility("default")]] const char* malloc_conf = "thp:always,oversize_threshold:67108864";

/// conda-forge's jemalloc replaces `free` but not this function, so freeing what glibc's gives would crash.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
[[gnu::visibility("default")]] void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ::memalign(alignment, size);
}
}
