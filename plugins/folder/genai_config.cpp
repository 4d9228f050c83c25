#include "genai_config.hpp"

#include <algorithm>
#include <format>

#include <kiln/data/generation.hpp>
#include <kiln/staging.hpp>
#include <kiln/support/json.hpp>

namespace kiln::folder {
namespace {

/// The settings of a folder, where those for generation come before the model's.
class Configs {
 public:
  explicit Configs(const std::filesystem::path& folder) {
    for (const auto* name : {"generation_config.json", "config.json"}) {
      if (exists(folder / name))
        tables_.push_back(parse_json(map_file(folder / name).view, /*throws_on_syntax=*/false));
    }
    if (!tables_.empty() && tables_.back().contains("text_config"))
      tables_.push_back(Json(tables_.back()["text_config"]));
  }

  /// The first that is set, since architectures have their own names for one setting.
  Json first_of(const Names& keys, Json fallback) const {
    for (const auto& table : tables_) {
      for (const auto& key : keys) {
        if (table.contains(key) && !table[key].is_null()) return table[key];
      }
    }
    return fallback;
  }

  /// Those that the model has. A shrunk one may still name the tokens of its original.
  std::vector<std::int64_t> tokens(const std::string& key, std::int64_t vocabulary) const {
    std::vector<std::int64_t> found;
    for (const auto& id : first_of({key}, Json())) {
      if (id.is_number_integer() && id >= 0 && id < vocabulary) found.push_back(id);
    }
    return found;
  }

 private:
  std::vector<Json> tables_;
};

Json search_of(const Configs& configs, const Json& context_length) {
  Json search{{"max_length", context_length}, {"past_present_share_buffer", false}};
  const Json transformers_defaults{
      {"do_sample", false}, {"temperature", 1.0}, {"top_k", 50}, {"top_p", 1.0}, {"repetition_penalty", 1.0}};
  for (const auto& [key, usual] : transformers_defaults.items()) search[key] = configs.first_of({key}, usual);
  return search;
}

}  // namespace

void write_genai_config(const Context& context, const std::string& file, const std::filesystem::path& folder) {
  if (role_of(context.examples()) != Role::Decoder) return;
  auto cache = context.examples().shapes();
  const bool takes_positions = std::ranges::count(cache, "position_ids", &InputShape::name) > 0;
  std::erase_if(cache, [](const InputShape& input) { return input.shape.size() != 4; });
  const auto heads = cache.front().shape[1].offset;
  const auto width = cache.front().shape[3].offset;
  const auto logits = output_named(context.reference().run(context.examples().all().front()), "logits");
  if (!logits.defined()) return;
  if (!std::ranges::all_of(
          cache, [&](const auto& each) { return each.shape[1].offset == heads && each.shape[3].offset == width; })) {
    context.warn("onnxruntime-genai needs all keys and values to have one shape, so the folder gets no config for it");
    return;
  }

  const Configs configs(folder);
  Json inputs{{"input_ids", "input_ids"},
              {"attention_mask", "attention_mask"},
              {"past_key_names", "past_key_values.%d.key"},
              {"past_value_names", "past_key_values.%d.value"}};
  if (takes_positions) inputs["position_ids"] = "position_ids";
  const Json decoder{
      {"filename", file},
      {"session_options", {{"provider_options", Json::array()}}},
      {"num_hidden_layers", cache.size() / 2},
      {"num_key_value_heads", heads},
      {"num_attention_heads", configs.first_of({"num_attention_heads", "n_head", "n_heads", "num_heads"}, heads)},
      {"head_size", width},
      {"hidden_size", configs.first_of({"hidden_size", "n_embd", "d_model"}, heads * width)},
      {"inputs", inputs},
      {"outputs",
       {{"logits", "logits"}, {"present_key_names", "present.%d.key"}, {"present_value_names", "present.%d.value"}}}};
  const auto length = configs.first_of({"max_position_embeddings", "n_positions", "max_seq_len", "seq_length"}, 2048);
  const auto vocabulary = logits.size(-1);
  const auto stops = configs.tokens("eos_token_id", vocabulary);
  if (stops.empty()) {
    context.warn(
        "no config names a stop token, which onnxruntime-genai needs, so the folder gets no config for it; if the "
        "model has one, name the folder of its configs in `side_files`");
    return;
  }
  const auto token = [&](const char* key) {
    const auto own = configs.tokens(key, vocabulary);
    return own.empty() ? stops.front() : own.front();
  };
  const Json model{{"type", "decoder"},        {"vocab_size", vocabulary},
                   {"context_length", length}, {"bos_token_id", token("bos_token_id")},
                   {"eos_token_id", stops},    {"pad_token_id", token("pad_token_id")},
                   {"decoder", decoder}};
  write_file(folder / "genai_config.json", dump({{"model", model}, {"search", search_of(configs, length)}}, 2) + "\n");
}

}  // namespace kiln::folder
