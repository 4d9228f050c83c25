#include "commands/inspect.hpp"

#include <algorithm>
#include <format>
#include <set>

#include <kiln/checkpoint/binding.hpp>
#include <kiln/kiln.hpp>
#include <kiln/support/json.hpp>

#include "commands/inspection_text.hpp"

namespace kiln::commands {
namespace {

Json ports_json(const std::vector<Contents::Port>& ports) {
  auto list = Json::array();
  for (const auto& [name, type, shape] : ports)
    list.push_back({{"name", name}, {"type", type}, {"shape", shape ? Json(*shape) : Json()}});
  return list;
}

/// Null for a tensor that has no data.
Json sparsity_of(const at::Tensor& tensor) {
  if (tensor.is_meta() || tensor.numel() == 0) return nullptr;
  const auto comparable = tensor.element_size() == 1 && tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor;
  return comparable.eq(0).count_nonzero().item<double>() / static_cast<double>(tensor.numel());
}

Json contents_json(const std::filesystem::path& file, const Contents& contents) {
  Json json{{"path", display(file)}, {"format", contents.format}, {"elements", 0}, {"weight_bytes", 0}};
  for (const auto* key : {"methods", "layers", "weights"}) json[key] = Json::array();
  for (const auto& [name, inputs, outputs, accepts] : contents.methods) {
    json["methods"].push_back(
        {{"name", name}, {"inputs", ports_json(inputs)}, {"outputs", ports_json(outputs)}, {"accepts", accepts}});
  }
  for (const auto& [name, type] : contents.layers) json["layers"].push_back({{"name", name}, {"type", type}});

  std::map<TensorIdentity, std::string> first_names;
  std::uint64_t elements = 0;
  std::uint64_t bytes = 0;
  for (const auto& [name, tensor] : contents.weights) {
    const auto [first, is_first] = first_names.emplace(identity_of(tensor), name);
    elements += is_first ? tensor.numel() : 0;
    bytes += is_first ? tensor.nbytes() : 0;
    json["weights"].push_back({{"name", name},
                               {"dtype", dtype_name(tensor.scalar_type())},
                               {"shape", tensor.sizes().vec()},
                               {"bytes", tensor.nbytes()},
                               {"sparsity", sparsity_of(tensor)},
                               {"tied_to", is_first ? Json() : Json(first->second)}});
  }
  json.update({{"elements", elements},
               {"weight_bytes", bytes},
               {"operators", contents.operators},
               {"entries", Literal{contents.entries}}});
  return json;
}

Json binding_json(const std::filesystem::path& model_file, const std::filesystem::path& checkpoint) {
  const auto model = Model::load(model_file);
  const auto rules = binding::read_loading_rules(map_file(model_file));
  auto stored = read_data(checkpoint);
  if (auto converted = binding::in_module_layout(stored, checkpoint, model, rules)) stored = std::move(*converted);
  auto reading = binding::find_reading(stored, model, {});
  binding::apply_rules(model, rules, reading);
  Json bound = Json::object();
  std::set<std::string> bound_ties;
  for (const auto& weight : model.weights()) {
    if (!reading.recipes.contains(weight.name)) continue;
    bound_ties.insert(weight.tie);
    for (const auto& key : reading.recipes.at(weight.name).keys)
      bound[weight.name].push_back(reading.spellings.at(key));
  }
  Names kept;
  for (const auto& weight : model.weights()) {
    if (!bound_ties.contains(weight.tie) && std::ranges::count(reading.missing, weight.name) == 0)
      kept.push_back(weight.name);
  }
  return {{"checkpoint", display(checkpoint)},
          {"fits", reading.missing.empty() && reading.unexpected.empty() && reading.mis_shaped.empty()},
          {"key", reading.key},
          {"prefix", reading.prefix},
          {"bound", bound},
          {"missing", reading.missing},
          {"unexpected", reading.unexpected},
          {"wrong_shape", reading.mis_shaped},
          {"kept_from_model", kept},
          {"ignored", reading.ignored}};
}

}  // namespace

std::string inspection(const std::filesystem::path& file, const std::optional<std::filesystem::path>& checkpoint,
                       bool as_json) {
  if (file.extension() == ".toml") throw Error(display(file) + " is a pipeline", "`kiln check` shows its plan");
  auto json = contents_json(file, contents_of(file));
  if (checkpoint) json["binding"] = binding_json(file, *checkpoint);
  return as_json ? dump(json, 2) + "\n" : printable(inspection_text(json));
}

}  // namespace kiln::commands
