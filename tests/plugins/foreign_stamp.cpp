// A plugin built for another LibTorch. It ends the process if any of its code runs.
#include <cstdlib>

#include <kiln/support/plugin.hpp>

namespace {

// NOLINTNEXTLINE(*-avoid-c-arrays): a stamp is raw bytes
[[gnu::used, gnu::retain, gnu::section(KILN_STAMP_SECTION)]] const char stamp[] =
    "sdk=" KILN_SDK_ABI ";libtorch=1.0.0;c++=" KILN_CXX_ABI ";kind=stage;name=foreign;aliases=";

[[gnu::constructor]] void on_load() { std::abort(); }

}  // namespace
