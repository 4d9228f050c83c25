// The four methods of torch.nn.utils.prune.
#include <kiln/compression.hpp>
#include <kiln/kiln.hpp>

namespace kiln::prune {
namespace {

class Stateless : public PruningFunction {
  bool is_thread_safe() const override { return true; }
};

class L1Unstructured final : public Stateless {
  at::Tensor importance(const at::Tensor& weight, const PruningRequest& /*request*/) const override {
    return weight.abs();
  }
};

class RandomUnstructured final : public Stateless {
  at::Tensor importance(const at::Tensor& weight, const PruningRequest& request) const override {
    return at::rand(weight.sizes(), request.generator);
  }
};

class LnStructured final : public Stateless {
  bool is_structured() const override { return true; }
  bool needs_norm() const override { return true; }

  at::Tensor importance(const at::Tensor& weight, const PruningRequest& request) const override {
    return at::linalg_vector_norm(weight.movedim(request.dim, 0).flatten(1), request.l_norm.value(), 1);
  }
};

class RandomStructured final : public Stateless {
  bool is_structured() const override { return true; }

  at::Tensor importance(const at::Tensor& weight, const PruningRequest& request) const override {
    return at::rand({weight.size(request.dim)}, request.generator);
  }
};

}  // namespace

KILN_PRUNING_FUNCTION(L1Unstructured, "l1_unstructured")
KILN_PRUNING_FUNCTION(RandomUnstructured, "random_unstructured")
KILN_PRUNING_FUNCTION(LnStructured, "ln_structured")
KILN_PRUNING_FUNCTION(RandomStructured, "random_structured")

}  // namespace kiln::prune
