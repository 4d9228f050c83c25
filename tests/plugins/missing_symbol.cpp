// A plugin that needs a function which no library has.
#include <kiln/stage/stage.hpp>
#include <kiln/support/plugin.hpp>

void never_defined(int argument);

namespace {

class Incomplete final : public kiln::Stage {
  void declare(kiln::Declaration& /*stage*/) override {}
  void run(kiln::Context& /*context*/) override { never_defined(0); }
};

}  // namespace

KILN_PLUGIN(Incomplete, "missing_symbol")
