#include "lost_state.hpp"

#include <algorithm>
#include <cctype>
#include <format>
#include <set>

namespace kiln::load_checkpoint {
namespace {

using Words = std::set<std::string>;

const Words scale_words{"scale", "scales", "scaling", "absmax"};
const Words adapter_words{"lora", "adapter", "adapters"};
const Words average_words{"ema", "swa", "shadow", "average", "averaged", "avg", "polyak"};

bool matches_any(const Names& globs, const std::string& key) {
  return std::ranges::any_of(globs, [&](const auto& glob) { return matches_glob(glob, key); });
}

/// Whether one of these is among the words of a key, as "ema" is in "model_ema.0" and in "modelEMA".
bool has_word(std::string_view key, const Words& words) {
  std::string spaced;
  unsigned char last = ' ';
  for (const unsigned char letter : key) {
    if (std::isupper(letter) != 0 && std::islower(last) != 0) spaced += ' ';
    spaced += std::isalpha(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
    last = letter;
  }
  return std::ranges::any_of(split(spaced, ' '), [&](const auto& word) { return words.contains(word); });
}

/// A tensor of the checkpoint that no weight was made from.
struct Spare {
  std::string place;
  std::string key;
  at::Tensor tensor;

  std::string path() const { return child_name(place, key); }
};

void add_spares(const Datum& datum, const std::string& place, const std::set<TensorIdentity>& used,
                const Names& unwanted, std::vector<Spare>& spares) {
  for (const auto& [key, member] : datum.members()) {
    if (matches_any(unwanted, key) || is_extra_state(key)) continue;
    const auto* tensor = member->as<at::Tensor>();
    if (!tensor) add_spares(*member, child_name(place, key), used, unwanted, spares);
    if (tensor && !used.contains(identity_of(*tensor))) spares.push_back({place, key, *tensor});
  }
}

std::vector<Spare> spares_of(const Datum& checkpoint, const binding::Reading& reading, const Names& unwanted) {
  std::set<TensorIdentity> used;
  for (const auto& [name, recipe] : reading.recipes) {
    for (const auto& key : recipe.keys) {
      if (const auto* tensor = reading.stored.at(key)->as<at::Tensor>()) used.insert(identity_of(*tensor));
    }
  }
  std::vector<Spare> spares;
  add_spares(checkpoint, "", used, unwanted, spares);
  return spares;
}

/// The path of a Python number that is named like a scale of weights. Trainers have scales of their own.
std::optional<std::string> find_scale(const Datum& datum, const std::string& place, const Names& unwanted) {
  for (const auto& [key, member] : datum.members()) {
    const auto path = child_name(place, key);
    if (matches_any(unwanted, key) || has_word(key, {"scaler", "loss", "amp", "optimizer", "lr"})) continue;
    if (member->as<double>() && has_word(path, scale_words)) return path;
    if (const auto found = find_scale(*member, path, unwanted)) return found;
  }
  return std::nullopt;
}

/// What comes before the names of the parameters, if some spare tensors are all of those.
std::optional<Spare> other_parameters(const std::vector<Spare>& spares, const Model& model, std::size_t prefix_size) {
  std::map<std::pair<std::string, std::string>, at::Tensor> by_key;
  for (const auto& spare : spares) by_key[{spare.place, spare.key}] = spare.tensor;
  auto parameters = model.weights();
  std::erase_if(parameters, [](const Weight& weight) { return !weight.is_parameter || !weight.is_first_of_tie(); });
  if (parameters.empty()) return std::nullopt;
  const auto first = parameters.front().name.substr(prefix_size);
  for (const auto& spare : spares) {
    if (!("." + spare.key).ends_with("." + first)) continue;
    const auto prefix = spare.key.substr(0, spare.key.size() - first.size());
    const auto is_there = [&](const Weight& weight) {
      const auto found = by_key.find({spare.place, prefix + weight.name.substr(prefix_size)});
      return found != by_key.end() && found->second.sizes() == weight.value.sizes();
    };
    if (std::ranges::all_of(parameters, is_there)) return Spare{spare.place, prefix};
  }
  return std::nullopt;
}

bool is_same_value(const Datum& a, const Datum& b);

bool are_same_values(const std::vector<Datum>& a, const std::vector<Datum>& b) {
  return std::ranges::equal(a, b, is_same_value);
}

/// What only Python could restore is the same as nothing.
bool is_same_value(const Datum& a, const Datum& b) {
  const auto is_same_entry = [](const auto& one, const auto& other) {
    return is_same_value(one.first, other.first) && is_same_value(one.second, other.second);
  };
  const auto compare = [&]<class T>(const T& own) {
    const T& other = *b.as<T>();
    if constexpr (std::is_same_v<T, Datum::None>) return true;
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) return own == other;
    if constexpr (std::is_same_v<T, Datum::Binary>) return own.bytes == other.bytes;
    if constexpr (std::is_same_v<T, at::Tensor>) return same_bits(own, other);
    if constexpr (std::is_same_v<T, Datum::Sequence>) return are_same_values(own.items, other.items);
    if constexpr (std::is_same_v<T, Datum::Builtin>)
      return own.name == other.name && are_same_values(own.arguments, other.arguments);
    if constexpr (std::is_same_v<T, Datum::Mapping>)
      return own.type == other.type && std::ranges::equal(own.entries, other.entries, is_same_entry);
    return false;
  };
  return a.value.index() == b.value.index() && std::visit(compare, a.value);
}

bool says_nothing(const Datum& state) {
  const auto* mapping = state.as<Datum::Mapping>();
  const auto* tensor = state.as<at::Tensor>();
  return state.as<Datum::None>() || (mapping && mapping->entries.empty()) || (tensor && tensor->numel() == 0);
}

}  // namespace

Names attached_keys(const Model& model, const binding::Reading& reading) {
  std::set<std::string> layers;
  for (const auto& layer : model.layers()) layers.insert(layer.name);
  std::set<std::string> owners;
  for (const auto& weight : model.weights()) owners.insert(parent_name(weight.name));
  std::set<std::string> loaded;
  for (const auto& [name, recipe] : reading.recipes) {
    for (auto layer = parent_name(name); !layer.empty() && loaded.insert(layer).second;) layer = parent_name(layer);
  }
  const std::set<std::string> unexpected(reading.unexpected.begin(), reading.unexpected.end());

  Names attached;
  for (const auto& [own, stored] : reading.spellings) {
    if (!unexpected.contains(stored)) continue;
    auto layer = parent_name(own);
    while (!layers.contains(layer)) layer = parent_name(layer);
    const auto rest = relative_name(own, layer);
    // The whole model may have a weight or two of its own beside its layers, and another head is no part of those.
    const bool is_inside = layer.empty()
                               ? layers.size() == 1 || (owners.contains("") && parent_name(rest).empty())
                               : owners.contains(layer) || (loaded.contains(layer) && parent_name(rest).empty());
    if (is_inside || has_word(rest, adapter_words) || has_word(rest, scale_words)) attached.push_back(stored);
  }
  return attached;
}

void refuse_lost_scales(const Datum& checkpoint, const Metadata& header, const Model& model,
                        const binding::Reading& reading, const Names& unwanted) {
  const auto narrow = std::ranges::find_if(reading.recipes, [&](const auto& entry) {
    const auto* tensor = reading.stored.at(entry.second.keys.front())->template as<at::Tensor>();
    const Weight& weight = model.weight(entry.first);
    return tensor && tensor->element_size() == 1 && weight.is_parameter && weight.value.element_size() > 1;
  });
  if (narrow == reading.recipes.end()) return;
  auto scale = find_scale(checkpoint, "", unwanted);
  for (const auto& spare : spares_of(checkpoint, reading, unwanted)) {
    if (has_word(spare.path(), scale_words)) scale = spare.path();
  }
  for (const auto& [key, text] : header) {
    if (!matches_any(unwanted, key) && (has_word(key, scale_words) || has_word(text, scale_words))) scale = key;
  }
  if (!scale) return;
  throw Error(
      std::format("`{}` is stored in 8 bits, and `{}` looks like a scale for such weights", narrow->first, *scale),
      "save the weights in the model's own type, with their scales applied; if it is no scale, list it in `ignore`");
}

void refuse_lost_adapter(const Datum& checkpoint, const Model& model, const binding::Reading& reading,
                         const Names& unwanted) {
  const auto is_adapter = [](const Weight& weight) { return has_word(weight.name, adapter_words); };
  if (std::ranges::any_of(model.weights(), is_adapter)) return;  // Then the spare ones are another copy.
  for (const auto& spare : spares_of(checkpoint, reading, unwanted)) {
    if (spare.tensor.dim() < 2 || !has_word(spare.path(), adapter_words)) continue;
    throw Error(std::format("`{}` looks like part of an adapter, which the model would lose", spare.path()),
                "merge the adapter into the weights before saving them; if they already have it, list its key in "
                "`ignore`");
  }
}

void refuse_passed_over_files(const std::filesystem::path& folder) {
  const Names extensions{".safetensors", ".bin", ".pt", ".pth", ".ckpt"};
  for (const auto& file : places::entries(folder)) {
    const std::string name = file.stem();
    const bool is_average = has_word(name, average_words) && !has_word(name, {"non"});
    if (std::ranges::count(extensions, file.extension().string()) == 0 ||
        !(is_average || has_word(name, adapter_words)))
      continue;
    throw Error(std::format("the folder is ambiguous: {} looks like {} beside the weights", display(file),
                            is_average ? "an average" : "an adapter"),
                "name the file that you want in `checkpoint`; an adapter must be merged into the weights first");
  }
}

void refuse_passed_over_average(const Datum& checkpoint, const Model& model, const binding::Reading& reading,
                                const Names& unwanted) {
  const auto spares = spares_of(checkpoint, reading, unwanted);
  const auto keep = std::format("or keep to the others with `{}`", reading.options());
  if (const auto other = other_parameters(spares, model, reading.model_prefix.size())) {
    const auto options = binding::Reading{other->place, other->key}.options();
    throw Error(std::format("the checkpoint is ambiguous: it has the model's parameters a second time, at {}", options),
                std::format("take those with `overlay = {{ {} }}`, {}", options, keep));
  }
  std::set<std::vector<std::int64_t>> shapes;
  for (const auto& weight : model.weights()) {
    if (weight.is_parameter && weight.value.numel() > 1) shapes.insert(weight.value.sizes().vec());
  }
  for (const auto& spare : spares) {
    const bool is_named_so = has_word(spare.path(), average_words) &&
                             !has_word(spare.path(), {"exp", "square", "acc", "grad"});  // An optimizer's moments.
    if (!is_named_so || !shapes.contains(spare.tensor.sizes().vec())) continue;
    throw Error(
        std::format("the checkpoint is ambiguous: `{}` looks like part of an average of the weights", spare.path()),
        "to publish the average, load it into the model in Python and save that `state_dict()`; take a part that has "
        "the model's names with `overlay`; " +
            keep);
  }
}

void require_same_extra_state(const binding::Reading& reading, const binding::LoadingRules& rules,
                              const Names& unwanted) {
  const auto refuse = [](const std::string& key, const char* problem) {
    throw Error(std::format("`{}` {}, and only Python can apply a layer's extra state", key, problem),
                "capture the model with `kiln capture` after loading this checkpoint, or give `expect`; if the outputs "
                "do not depend on it, set `ignore = [\"*_extra_state\"]`");
  };
  for (const auto& [key, state] : reading.extra_state) {
    const auto captured = rules.extra_state.find(key);
    if (captured == rules.extra_state.end() && !says_nothing(*state))
      refuse(key, "is in the checkpoint, but the model file does not record it");
    if (captured != rules.extra_state.end() && !is_same_value(*state, captured->second))
      refuse(key, "is not known to be what it was at the capture");
  }
  for (const auto& [key, state] : rules.extra_state) {
    if (!reading.extra_state.contains(key) && !says_nothing(state) && !matches_any(unwanted, key))
      refuse(key, "is missing from the checkpoint");
  }
}

void require_plain_versions(const binding::Reading& reading, const binding::LoadingRules& rules) {
  if (!reading.versions) return;
  for (const auto& [layer, plain] : rules.plain_versions) {
    const auto version = reading.versions->contains(layer) ? reading.versions->at(layer) : 0;
    const auto is_loaded = [&](const auto& entry) { return is_within(entry.first, layer); };
    if (plain.contains(version) || std::ranges::none_of(reading.recipes, is_loaded)) continue;
    throw Error(std::format("the checkpoint has {} of the layer `{}`, whose Python code converts such weights as it "
                            "loads them",
                            version == 0 ? "no version" : std::format("version {}", version), layer),
                "load it in Python and `torch.save` the `state_dict()` again, or capture the loaded model and give no "
                "`checkpoint`");
  }
}

void refuse_untrained(const Model& model, const Model& original, const binding::LoadingRules& rules) {
  Names random;
  for (const auto& [name, first_value] : rules.untrained) {
    const Weight* weight = model.find_weight(name);
    // A .pt2 that was published with trained weights still has the record.
    if (!weight || weight->value.numel() == 0 || weight->value.flatten()[0].item<double>() != first_value) continue;
    const auto& captured = original.weight(name).value;
    // A checkpoint may bring the same random values back. Zeros or ones it may well have of its own.
    const bool is_copy = same_bits(weight->value, captured) && !captured.eq(first_value).all().item<bool>();
    if (is_copy || identity_of(weight->value) == identity_of(captured)) random.push_back(name);
  }
  if (random.empty()) return;
  if (random.front().ends_with("activation_post_process.max_val"))
    throw Error("the observers of the model file have seen no data of training",
                "give a `checkpoint` that was trained");
  throw Error("these weights were left random when the model was loaded for its capture: " + list_names(random),
              "give a `checkpoint` in which they are trained");
}

Datum::Mapping state_of_layers(const binding::Reading* reading, const binding::LoadingRules& rules) {
  auto extra_state = rules.extra_state;
  if (reading) {
    for (const auto& [key, state] : reading->extra_state) extra_state[key] = *state;
  }
  Datum::Mapping state;
  for (const auto& [key, value] : extra_state) state.entries.emplace_back(Datum{key}, value);
  const auto versions = rules.are_known || !reading ? rules.versions : reading->versions.value_or(LayerVersions());
  if (!versions.empty()) add_versions(state, versions);
  return state;
}

}  // namespace kiln::load_checkpoint
