// A plugin with a valid stamp, whose initialiser crashes.
#include <cstdlib>

#include <kiln/support/plugin.hpp>

namespace {

[[gnu::constructor]] void on_load() { std::abort(); }

}  // namespace

KILN_EXTENSION(int, int, "stage", "crash_on_load", "")
