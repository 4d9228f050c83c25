#include "adapter/adapter.hpp"

#include <algorithm>
#include <format>

#include "adapter/layer_uses.hpp"
#include "checkpoint.hpp"

namespace kiln::load_checkpoint {
namespace {

namespace fs = std::filesystem;

/// How the key of each of a layer's tensors ends.
const std::map<std::string, at::Tensor Lora::*> lora_parts{{".lora_A.weight", &Lora::down},
                                                           {".lora_B.weight", &Lora::up},
                                                           {".lora_B.bias", &Lora::bias},
                                                           {".lora_embedding_A", &Lora::down},
                                                           {".lora_embedding_B", &Lora::up},
                                                           {".lora_magnitude_vector", &Lora::magnitude},
                                                           {".lora_magnitude_vector.weight", &Lora::magnitude}};

/// By the names of the model that the adapter was trained on, without the wrappers that PEFT puts in.
NamedTensors adapter_tensors(const fs::path& folder, const FileOpener& open) {
  const auto file = adapter_file(folder, open);
  NamedTensors tensors;
  for (const auto& [key, tensor] : tensors_in(read_data(file, open))) {
    auto parts = split(is_within(key, "base_model.model") ? relative_name(key, "base_model.model") : key, '.');
    // With trained biases, those of a copied layer are also saved under the names of the copy and of the frozen layer.
    if (std::ranges::count(parts, "original_module") + std::ranges::count(parts, "modules_to_save") > 0) continue;
    std::erase(parts, "base_layer");
    tensors.emplace_back(join(parts, "."), tensor);
  }
  if (tensors.empty())
    throw Error(display(file) + " holds no tensors", "gather the weights of every rank, and save the adapter again");
  return tensors;
}

/// The layer of the model that the adapter was trained on: the whole, or the one part that has all of its layers.
std::string trained_part(const NamedTensors& tensors, const Model& model) {
  std::set<std::string> layers;
  for (const auto& layer : model.layers()) layers.insert(layer.name);
  const auto has_all = [&](const std::string& part) {
    return std::ranges::all_of(std::views::keys(tensors), [&](const std::string& key) {
      const auto lora = key.rfind(".lora_");
      return layers.contains(child_name(part, lora == std::string::npos ? parent_name(key) : key.substr(0, lora)));
    });
  };
  Names parts;
  std::ranges::copy_if(layers, std::back_inserter(parts), has_all);
  if (parts.size() > 1 && !parts.front().empty())
    throw Error("the adapter fits several parts of the model: " + list_names(parts), "capture the part that it is for");
  return parts.empty() ? "" : parts.front();
}

bool is_attention(const Model& model, const std::string& layer) {
  return model.layer(layer).type == "MultiheadAttention";
}

}  // namespace

fs::path adapter_file(const fs::path& folder, const FileOpener& open) {
  for (const auto* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (open.exists(folder / name)) return folder / name;
  }
  throw Error(display(folder) + " has neither `adapter_model.safetensors` nor `adapter_model.bin`",
              "name the folder that `save_pretrained` wrote, once it has finished");
}

Adapter::Adapter(fs::path folder, const Model& model, const binding::LoadingRules& rules, const FileOpener& open)
    : folder_(std::move(folder)) {
  const auto config = folder_ / adapter_config_name;
  if (!open.exists(config))
    throw Error(std::format("{} has no `{}`", display(folder_), adapter_config_name),
                "name the folder that PEFT saved");
  config_ = parse_adapter_config(open(config).view, display(config));
  const auto tensors = adapter_tensors(folder_, open);
  const auto part = trained_part(tensors, model);
  for (const auto& [key, tensor] : tensors) add(key, tensor, part, model);
  for (const auto& [name, tensor] : weights_in_subfolders(folder_, rules, open)) add(name, tensor, "", model);
  for (const auto& [layer, lora] : loras_) {
    require_whole(layer, lora);
    if (rules.shared_layers.contains(layer)) {
      throw Error(std::format("the adapter cannot be merged into `{}`, which the model has in several places", layer),
                  "capture the PEFT model itself from a factory, with its adapter in place");
    }
  }
}

Error Adapter::misfit(const std::string& problem) const {
  return Error(std::format("the adapter {} does not fit the model: {}", display(folder_), problem),
               "capture the architecture that it was trained on, as `kiln export hf:ADAPTER` does");
}

void Adapter::add(const std::string& key, const at::Tensor& tensor, const std::string& model_prefix,
                  const Model& model) {
  const auto ending = std::ranges::find_if(lora_parts, [&](const auto& each) { return key.ends_with(each.first); });
  if (ending != lora_parts.end()) {
    const auto trained_name = key.substr(0, key.size() - ending->first.size());
    const auto layer = child_name(model_prefix, trained_name);
    if (std::ranges::count(model.layers(), layer, &Layer::name) == 0)
      throw misfit(std::format("it adapts the layer `{}`, which the model lacks", trained_name));
    Lora& lora = loras_[layer];
    lora.trained_name = trained_name;
    lora.is_embedding = lora.is_embedding || ending->first.starts_with(".lora_embedding");
    lora.*ending->second = tensor;
    return;
  }
  const Weight* weight = model.find_weight(child_name(model_prefix, key));
  if (!weight) throw misfit(std::format("it has `{}`, which is no weight of the model", key));
  if (weight->value.sizes() != tensor.sizes()) {
    throw misfit(std::format("`{}` is {} in the adapter and {} in the model", key, format_shape(tensor.sizes()),
                             format_shape(weight->value.sizes())));
  }
  (config_.is_copied(key) ? copies_ : in_place_)[weight->name] = laid_out_like(tensor, weight->value);
}

void Adapter::require_whole(const std::string& layer, const Lora& lora) const {
  if (lora.down.defined() && lora.up.defined() && lora.magnitude.defined() == config_.has_magnitudes) return;
  const auto* const problem = !lora.down.defined() || !lora.up.defined() ? "only one of the two matrices"
                              : config_.has_magnitudes                   ? "no magnitudes, though it sets `use_dora`,"
                                                                         : "magnitudes, without setting `use_dora`,";
  throw Error(std::format("the adapter {} has {} for `{}`", display(folder_), problem, layer), "save it again");
}

std::set<std::string> Adapter::supplied(const Model& model) const {
  std::set<std::string> replaced_ties;
  for (const auto& [name, value] : in_place_) replaced_ties.insert(model.weight(name).tie);
  std::set<std::string> names;
  for (const auto& weight : model.weights()) {
    if (copies_.contains(weight.name) || replaced_ties.contains(weight.tie)) names.insert(weight.name);
  }
  return names;
}

void Adapter::replace_weights(Model& model, const EntryPoint& entry) const {
  for (const auto& [name, value] : in_place_) model.set(name, value);
  if (!copies_.empty()) LayerUses(model, entry).set_apart(model, copies_);
}

Outputs Adapter::outputs_of(const Lora& lora, const std::string& type, const at::Tensor& weight, double rank) const {
  if (lora.is_embedding || type == "Conv1D") return Outputs::Last;
  if (weight.dim() != 2 || type == "Linear" || type == "MultiheadAttention") return Outputs::First;
  // The setting is for the whole model, which may have both kinds, so it only decides for a square.
  const bool is_last =
      weight.size(0) == weight.size(1) ? config_.is_transposed : fits(lora, rank, weight, Outputs::Last);
  return is_last ? Outputs::Last : Outputs::First;
}

void Adapter::merge_into(Model& model, const EntryPoint& entry) const {
  const LayerUses uses(model, entry);
  std::map<std::string, at::Tensor> values;
  for (const auto& [layer, lora] : loras_) {
    const std::string stem = is_attention(model, layer) ? "in_proj_" : "";
    const Weight* weight = model.find_weight(child_name(layer, stem + "weight"));
    const Weight* bias = model.find_weight(child_name(layer, stem + "bias"));
    if (!weight || (lora.bias.defined() && !bias))
      throw misfit(std::format("`{}` has no plain `{}` to merge into", layer, weight ? "bias" : "weight"));
    // PEFT adapts an attention's output projection along with it, and with its settings.
    const bool is_projection = is_attention(model, parent_name(layer)) && loras_.contains(parent_name(layer));
    const auto name = is_projection ? parent_name(lora.trained_name) : lora.trained_name;
    uses.require_mergeable(weight->name, is_projection ? parent_name(layer) : layer);

    const auto rank = config_.rank.of(name);
    const auto outputs = outputs_of(lora, model.layer(layer).type, weight->value, rank);
    if (!fits(lora, rank, weight->value, outputs)) {
      throw misfit(std::format("its matrices for `{}` are {} and {}, where the weight is {} and the rank {}", layer,
                               format_shape(lora.down.sizes()), format_shape(lora.up.sizes()),
                               format_shape(weight->value.sizes()), rank));
    }
    const auto scale = config_.scale_of(name);
    values[weight->name] = merged(lora, scale, weight->value, outputs);
    if (lora.bias.defined()) values[bias->name] = laid_out_like(bias->value + lora.bias.flatten() * scale, bias->value);
  }
  uses.set_apart(model, values);
}

}  // namespace kiln::load_checkpoint
