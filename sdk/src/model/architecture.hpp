#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <kiln/graph.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/tensors.hpp>

#include "graph/passes.hpp"
#include "model/capture_record.hpp"

namespace kiln {

/// What a model computes: a tree of layers, and the graphs of their methods. It never changes.
class Architecture {
 public:
  Architecture(torch::jit::Module tree, Capture capture, std::optional<Mode> captured_mode,
               std::optional<CaptureRecord> record = std::nullopt);
  virtual ~Architecture() = default;

  /// The layers, with the weights that the model file came with.
  const torch::jit::Module& tree() const { return tree_; }
  const std::vector<Layer>& layers() const { return layers_; }
  const Layer* find_layer(const std::string& name) const;
  Capture capture() const { return capture_; }
  /// The mode in which it was traced, where the file says.
  std::optional<Mode> captured_mode() const { return captured_mode_; }

  const std::optional<CaptureRecord>& record() const { return record_; }

  virtual Names methods(const std::string& layer) const;
  virtual std::vector<c10::Argument> signature(const std::string& layer, const std::string& name) const;
  /// A fresh copy, with every call inlined.
  virtual graph::Method method(const std::string& layer, const std::string& name) const;
  /// The same, simplified, and with each layer reading a tied weight by its own name. It is worked out only once.
  graph::Method tidy_method(const std::string& layer, const std::string& name) const;
  virtual std::vector<RecordedInput> recorded_inputs(const std::string& layer, const std::string& name) const;
  /// What its guards ask of dynamic sizes, where the file says.
  virtual SizeLimits size_limits(const std::string& layer, const std::string& name) const;

  /// Whether the tree's own methods are the architecture's, so that LibTorch can run and save it untouched.
  virtual bool is_native() const { return true; }
  /// The architecture of which this is the whole `forward`, specialised. Null if there is none.
  virtual const Architecture* origin() const { return nullptr; }
  /// The call that its `forward` stands for, if it is specialised.
  virtual const EntryPoint* specialised_to() const { return nullptr; }
  virtual bool has_folded_values() const { return false; }

  /// The tree's parameters and buffers.
  virtual std::vector<Weight> weights() const;
  /// The first name of the weight that a tensor of the tree is, or null.
  const std::string* weight_name(const at::Tensor& tensor) const;

 private:
  torch::jit::Module tree_;
  Capture capture_;
  std::optional<Mode> captured_mode_;
  std::optional<CaptureRecord> record_;
  std::vector<Layer> layers_;
  std::map<std::string, std::size_t> layer_index_;
  mutable std::optional<std::map<TensorIdentity, std::string>> weight_names_;
  mutable std::map<std::pair<std::string, std::string>, graph::Method> tidy_methods_;
};

/// The class of a layer whose type the model file does not give.
inline constexpr std::string_view unknown_layer_type = "Module";

/// Classes that kiln makes are in these packages. The second marks a file with one mode baked in.
inline constexpr std::string_view scripted_package = "__torch__.kiln.scripted";
inline constexpr std::string_view traced_package = "__torch__.kiln.traced";

std::shared_ptr<const Architecture> load_torchscript(const Bytes& file);

UnknownOperator unknown_operator(const std::string& name);

}  // namespace kiln
