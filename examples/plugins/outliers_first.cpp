// A pruning function.
#include <kiln/compression.hpp>
#include <kiln/kiln.hpp>

namespace {

class OutliersFirst final : public kiln::PruningFunction {
  at::Tensor importance(const at::Tensor& weight, const kiln::PruningRequest& /*request*/) const override {
    return -(weight - weight.mean()).abs();  // The lowest scores go first.
  }
};

}  // namespace

KILN_PRUNING_FUNCTION(OutliersFirst, "outliers_first")
