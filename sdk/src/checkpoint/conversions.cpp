// Replays what a library does to a checkpoint as it loads one.
#include "checkpoint/conversions.hpp"

#include <algorithm>
#include <format>

#include <ATen/core/dispatch/Dispatcher.h>

#include <kiln/support/error.hpp>

namespace kiln::binding {
namespace {

/// A tensor is written as `{"value": n}`: the nth of the saved tensors, and then of the steps' results.
c10::IValue argument_from(const Json& json, const std::vector<at::Tensor>& values) {
  if (json.is_object()) return values.at(json.at("value"));
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_null()) return {};
  if (json.empty() || !json.front().is_object()) return json.get<std::vector<std::int64_t>>();
  std::vector<at::Tensor> tensors;
  for (const auto& item : json) tensors.push_back(values.at(item.at("value")));
  return tensors;
}

void replay(const Json& step, std::vector<at::Tensor>& values) {
  const std::string name = step.at("operator");
  const std::string overload = step.at("overload");
  const auto found = c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str());
  const Json& given = step.at("arguments");
  std::vector<c10::IValue> stack;
  for (const auto& argument : found.schema().arguments()) {
    stack.push_back(given.contains(argument.name()) ? argument_from(given[argument.name()], values)
                                                    : argument.default_value().value());
  }
  found.callBoxed(stack);
  for (const auto& result : stack) {
    if (result.isTensor()) values.push_back(result.toTensor());
    if (result.isTensorList()) std::ranges::copy(result.toTensorVector(), std::back_inserter(values));
  }
}

using Entries = std::map<std::string, const Datum*>;

bool applies(const Conversion& conversion, const Entries& entries) {
  return std::ranges::all_of(conversion.keys, [&](const auto& key) {
    return entries.contains(key) && entries.at(key)->template as<at::Tensor>();
  });
}

/// Higher is better: how many keys of the checkpoint only this layout explains, and then how many it takes at all.
std::pair<std::size_t, std::size_t> evidence_for(const SavedLayout& layout, const Entries& entries,
                                                 const Model& model) {
  std::pair<std::size_t, std::size_t> counts;
  for (const auto& conversion : layout.conversions) {
    if (!applies(conversion, entries)) continue;
    for (const auto& key : conversion.keys) {
      const Weight* namesake = model.find_weight(child_name(layout.layer, key));
      counts.first += namesake && namesake->value.sizes() == entries.at(key)->as<at::Tensor>()->sizes() ? 0 : 1;
      ++counts.second;
    }
  }
  return counts;
}

Datum converted(const SavedLayout& layout, Entries entries) {
  Datum::Mapping result;
  for (const auto& conversion : layout.conversions) {
    if (!applies(conversion, entries)) continue;
    std::vector<at::Tensor> tensors;
    for (const auto& key : conversion.keys) tensors.push_back(*entries.extract(key).mapped()->as<at::Tensor>());
    try {
      for (const auto& [name, tensor] : conversion.apply(tensors))
        result.entries.emplace_back(Datum{name}, Datum{tensor});
    } catch (const c10::Error& error) {
      throw Error(std::format("{} cannot be converted as the model's library does it: {}",
                              list_names(conversion.keys, 4), explain(error)),
                  "capture the architecture that this checkpoint was trained with");
    }
  }
  for (const auto& [key, entry] : entries) result.entries.emplace_back(Datum{key}, *entry);
  return {std::move(result)};
}

}  // namespace

Conversion parse_conversion(const Json& record) {
  const auto apply = [record](std::vector<at::Tensor> values) {
    if (record.contains("failure")) {
      throw Error("the capture could not record how the model's library converts this checkpoint: " +
                      record["failure"].get<std::string>(),
                  "load it in Python, and save the model's `state_dict()` with `torch.save`");
    }
    for (const auto& step : record.at("steps")) replay(step, values);
    NamedTensors weights;
    for (const auto& [name, index] : record.at("weights").items()) weights.emplace_back(name, values.at(index));
    return weights;
  };
  return {record.at("keys"), apply};
}

std::optional<Datum> in_module_layout(const Datum& checkpoint, const std::filesystem::path& path, const Model& model,
                                      const LoadingRules& rules) {
  if (rules.layouts.empty()) return std::nullopt;
  const auto members = checkpoint.members();
  const Entries entries(members.begin(), members.end());
  const auto evidence = [&](const SavedLayout& layout) { return evidence_for(layout, entries, model); };
  const SavedLayout& best = *std::ranges::max_element(rules.layouts, {}, evidence);
  const bool is_from_library = places::is_folder(path) || places::exists(path.parent_path() / "config.json");
  const auto [foreign, taken] = evidence(best);
  return foreign > 0 || (taken > 0 && is_from_library) ? std::optional(converted(best, entries)) : std::nullopt;
}

}  // namespace kiln::binding
