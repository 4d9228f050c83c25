#pragma once

// A LoRA adapter as PEFT saves it, and merging it into a model.

#include <filesystem>
#include <map>
#include <set>

#include <kiln/checkpoint/loading_rules.hpp>
#include <kiln/kiln.hpp>

#include "adapter/config.hpp"
#include "adapter/lora.hpp"

namespace kiln::load_checkpoint {

inline constexpr auto adapter_config_name = "adapter_config.json";

/// The file of an adapter's folder that has its tensors.
std::filesystem::path adapter_file(const std::filesystem::path& folder, const FileOpener& open);

class Adapter {
 public:
  /// Throws unless each of its tensors has a place in the model.
  Adapter(std::filesystem::path folder, const Model& model, const binding::LoadingRules& rules, const FileOpener& open);

  /// The name or path of the model that it was trained on.
  const std::string& base() const { return config_.base; }
  /// The model's weights that it replaces, so that their base values do not matter.
  std::set<std::string> supplied(const Model& model) const;
  std::size_t adapted_layers() const { return loras_.size(); }

  /// Gives the model the weights that were trained whole: biases, embeddings and `modules_to_save`.
  void replace_weights(Model& model, const EntryPoint& entry) const;
  /// Then adds the low-rank products.
  void merge_into(Model& model, const EntryPoint& entry) const;

 private:
  void add(const std::string& key, const at::Tensor& tensor, const std::string& model_prefix, const Model& model);
  void require_whole(const std::string& layer, const Lora& lora) const;
  Outputs outputs_of(const Lora& lora, const std::string& type, const at::Tensor& weight, double rank) const;
  Error misfit(const std::string& problem) const;

  std::filesystem::path folder_;
  AdapterConfig config_;
  std::map<std::string, at::Tensor> in_place_;  ///< These change whatever is tied to them too.
  std::map<std::string, at::Tensor> copies_;
  std::map<std::string, Lora> loras_;  ///< By the model's layers.
};

}  // namespace kiln::load_checkpoint
