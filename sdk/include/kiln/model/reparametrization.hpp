#pragma once

// Weights that a model computes from other tensors: PyTorch's pruning masks, weight norm and spectral norm.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <kiln/model/model.hpp>

namespace kiln {

/// A weight that PyTorch computes from other tensors, known by their names.
struct Reparametrization {
  enum class Kind : std::uint8_t { Mask, WeightNorm, SpectralNorm };

  std::string name;
  Kind kind{};
  Names parts;  ///< The first has the weight's shape.

  /// The weight in eval mode. Spectral norm depends on the type of its layer.
  at::Tensor compute(const std::vector<at::Tensor>& tensors, std::string_view layer_type) const;
};

/// How a weight would be computed from the tensors that exist.
std::optional<Reparametrization> find_reparametrization(const std::string& name,
                                                        const std::function<bool(const std::string&)>& exists);

/// Those that were captured as part of the architecture.
std::vector<Reparametrization> captured_reparametrizations(const Model& model);

/// Replaces a captured one by a plain weight, which keeps a mask as a record.
void absorb(Model& model, const Reparametrization& captured);
/// The same for several, in one pass over the graph.
void absorb(Model& model, const std::vector<Reparametrization>& captured);

}  // namespace kiln
