#include "adapter/config.hpp"

#include <algorithm>
#include <cmath>
#include <format>
#include <set>

#include <boost/regex.hpp>

#include "settings.hpp"

namespace kiln::load_checkpoint {
namespace {

constexpr auto merge_in_python =
    "merge it in Python, with `merge_and_unload()` and `save_pretrained()`, and give that folder as the checkpoint";

/// Read below, or of no effect beyond the tensors that are saved.
const std::set<std::string> known_settings{"alpha_pattern",
                                           "auto_mapping",
                                           "base_model_name_or_path",
                                           "bias",
                                           "ensure_weight_tying",
                                           "eva_config",
                                           "exclude_modules",
                                           "fan_in_fan_out",
                                           "inference_mode",
                                           "init_lora_weights",
                                           "layers_pattern",
                                           "layers_to_transform",
                                           "lora_alpha",
                                           "lora_bias",
                                           "lora_dropout",
                                           "megatron_core",
                                           "modules_to_save",
                                           "modules_to_tie",
                                           "peft_type",
                                           "peft_version",
                                           "qalora_group_size",
                                           "r",
                                           "rank_pattern",
                                           "revision",
                                           "runtime_config",
                                           "target_modules",
                                           "target_modules_to_tie",
                                           "task_type",
                                           "use_dora",
                                           "use_rslora"};

/// Variants that compute something else, or need other base weights. They are harmless while they are off.
const std::set<std::string> variant_settings{"alora_invocation_tokens",
                                             "arrow_config",
                                             "astra_config",
                                             "corda_config",
                                             "enable_lora",
                                             "kasa_config",
                                             "layer_replication",
                                             "loftq_config",
                                             "lora_ga_config",
                                             "megatron_config",
                                             "merge_weights",
                                             "monteclora_config",
                                             "target_parameters",
                                             "trainable_token_indices",
                                             "use_bdlora",
                                             "use_qalora",
                                             "velora_config"};

/// Other initialisations, such as PiSSA's, change the base weights as the adapter is loaded.
const std::set<std::string> plain_initialisations{"gaussian", "eva", "orthogonal"};

void require_mergeable(const Json& json, const std::string& source) {
  if (const auto method = json.value("peft_type", Json()); method != "LORA") {
    throw Error(std::format("{} is of the method {}, and only \"LORA\" can be merged", source, method.dump()),
                std::format("if the method allows, {}", merge_in_python));
  }
  for (const auto& [name, value] : json.items()) {
    const bool is_off = value == false || value.empty();
    if (known_settings.contains(name) || (variant_settings.contains(name) && is_off)) continue;
    if (variant_settings.contains(name))
      throw Error(std::format("{} sets `{}`, which cannot be merged here", source, name), merge_in_python);
    throw Error(std::format("{} has the setting `{}`, whose effect is unknown", source, name), merge_in_python);
  }
  const auto start = json.value("init_lora_weights", Json());
  if (start.is_string() && !plain_initialisations.contains(start)) {
    throw Error(std::format("{} sets `init_lora_weights` to {}, which changes the base weights", source, start.dump()),
                merge_in_python);
  }
}

class ConfigReader {
 public:
  ConfigReader(Json json, std::string source) : json_(std::move(json)), source_(std::move(source)) {}

  template <class T>
  T get(const std::string& name, const T& fallback) const {
    try {
      return json_.value(name, Json()).is_null() ? fallback : json_[name].get<T>();
    } catch (const Json::exception&) {
      throw wrong(name);
    }
  }

  ByLayer by_layer(const std::string& name, const std::string& patterns) const {
    constexpr double pefts_default = 8;
    ByLayer number{get(name, pefts_default)};
    const auto table = get(patterns, Json::object());
    for (const auto& [pattern, value] : table.items()) {
      if (!table.is_object() || !value.is_number()) throw wrong(patterns);
      number.patterns.emplace_back(pattern, value.get<double>());
    }
    return number;
  }

 private:
  Error wrong(const std::string& name) const {
    return Error(std::format("{} sets `{}` to a value of the wrong type", source_, name), "save the adapter again");
  }

  Json json_;
  std::string source_;
};

}  // namespace

double ByLayer::of(const std::string& layer) const {
  for (const auto& [pattern, value] : patterns) {
    try {
      // Converters list every layer, and compiling each name for each layer would take quadratic time.
      const bool is_name = pattern.find_first_of("\\^$|?*+()[]{}") == std::string::npos;
      const auto is_same = [](char wanted, char given) { return wanted == '.' || wanted == given; };
      if (is_name &&
          (pattern.size() > layer.size() || !std::equal(pattern.rbegin(), pattern.rend(), layer.rbegin(), is_same)))
        continue;
      if (boost::regex_match(layer, boost::regex(R"((.*\.)?()" + pattern + ")"))) return value;
    } catch (const std::runtime_error&) {
      throw Error(std::format("the adapter's pattern `{}` is no regular expression that can be matched here", pattern),
                  merge_in_python);
    }
  }
  return usual;
}

double AdapterConfig::scale_of(const std::string& layer) const {
  return alpha.of(layer) / (is_rank_stabilised ? std::sqrt(rank.of(layer)) : rank.of(layer));
}

bool AdapterConfig::is_copied(const std::string& weight) const {
  for (auto layer = parent_name(weight); !layer.empty(); layer = parent_name(layer)) {
    if (std::ranges::any_of(copied_layers, [&](const auto& ending) { return layer.ends_with(ending); })) return true;
  }
  return false;
}

AdapterConfig parse_adapter_config(std::string_view text, const std::string& source) {
  const auto json = parse_config(text, source);
  if (!json.is_object()) throw Error(source + " holds no settings", "save the adapter again");
  require_mergeable(json, source);
  const ConfigReader reader(json, source);
  AdapterConfig config{.base = reader.get("base_model_name_or_path", std::string()),
                       .rank = reader.by_layer("r", "rank_pattern"),
                       .alpha = reader.by_layer("lora_alpha", "alpha_pattern"),
                       .is_rank_stabilised = reader.get("use_rslora", false),
                       .has_magnitudes = reader.get("use_dora", false),
                       .is_transposed = reader.get("fan_in_fan_out", false),
                       .copied_layers = reader.get("modules_to_save", Names())};
  std::ranges::copy(reader.get("modules_to_tie", Names()), std::back_inserter(config.copied_layers));
  return config;
}

}  // namespace kiln::load_checkpoint
