#pragma once

// What stages that compress a model share: ways to rank weights for pruning, choosing layers, and reporting sizes.

#include <cstdint>
#include <optional>
#include <string>

#include <ATen/core/Generator.h>

#include <kiln/stage/context.hpp>

namespace kiln {

/// The options of `prune` that a function may need.
struct PruningRequest {
  std::int64_t dim = 0;  ///< Counted from the front. Only for a structured function.
  std::optional<double> l_norm;
  at::Generator generator;  ///< Follows the pipeline's seed.
};

/// A way to rank what `prune` removes. Register one with KILN_PRUNING_FUNCTION.
class PruningFunction {
 public:
  virtual ~PruningFunction() = default;

  /// Whether it removes whole slices along `dim`.
  virtual bool is_structured() const { return false; }
  /// Whether the pipeline must give `l_norm`.
  virtual bool needs_norm() const { return false; }
  /// Whether several threads may call `importance` at once.
  virtual bool is_thread_safe() const { return false; }

  /// A score for each element or, if structured, for each slice. The lowest go first.
  virtual at::Tensor importance(const at::Tensor& weight, const PruningRequest& request) const = 0;
};

/// The names of the layers that a glob matches. None is an error that names `option`.
Names layers_matching(const Model& model, const std::string& glob, const std::string& option);

/// The same, unless the entry is the type of some layers, as "LayerNorm" or "torch.nn.LayerNorm" is.
Names layers_selected(const Model& model, const std::string& entry, const std::string& option);

/// A type's name as a model file has it: "Linear" for "torch.nn.Linear" and "nn.Linear".
std::string without_package(const std::string& type);

/// Makes `after` the model, and reports the bytes before and after, and the sparsity of `touched` and of the whole.
/// For those of `touched` that are encoded, it reports the bits and the error too.
void set_compressed(Context& context, const Model& after, const Names& touched);

}  // namespace kiln
