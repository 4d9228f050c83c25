// Finds where in a checkpoint the weights are, and which prefix either side adds to their names.
#include <algorithm>
#include <format>
#include <set>

#include <kiln/limits.hpp>
#include <kiln/support/tensors.hpp>

#include "checkpoint/stored_weights.hpp"

namespace kiln::binding {
namespace {

/// A dictionary of the checkpoint that holds tensors.
struct Place {
  std::string key;
  std::vector<std::pair<std::string, const Datum*>> entries;
  std::vector<std::pair<std::string, const Datum*>> extra_state;
  /// By a key that would lie in the layer, so that prefixes and renames apply as they do to its weights.
  std::optional<std::vector<std::pair<std::string, std::int64_t>>> versions;
  Names unwanted;
};

bool is_weight_like(const Datum& datum) {
  const auto* opaque = datum.as<Datum::Opaque>();
  return datum.as<at::Tensor>() || (opaque && opaque->is_tensor);
}

void add_places(const Datum& datum, const std::string& key, const Names& unwanted, std::vector<Place>& places) {
  Place place{key};
  for (const auto& [name, member] : datum.members()) {
    if (key.size() + name.size() > limits::name_bytes) continue;
    if (std::ranges::any_of(unwanted, [&](const auto& glob) { return matches_glob(glob, name); })) {
      place.unwanted.push_back(name);
    } else if (is_extra_state(name)) {
      place.extra_state.emplace_back(name, member);
    } else if (is_weight_like(*member)) {
      place.entries.emplace_back(name, member);
    } else {
      add_places(*member, child_name(key, name), unwanted, places);
    }
  }
  const auto* mapping = datum.as<Datum::Mapping>();
  if (!mapping || place.entries.empty()) return;
  if (mapping->kind != Datum::Mapping::Kind::Object) {
    auto& versions = place.versions.emplace();
    for (const auto& [layer, version] : versions_in(*mapping))
      versions.emplace_back(child_name(layer, "_version"), version);
  }
  places.push_back(std::move(place));
}

/// Replaces whole parts of names: "head" matches in "head.weight" and "net.head.bias", but not in "heads.0".
/// Returns the rules that matched nothing.
Names apply_renames(std::vector<Place>& places, const Literal::Table& renames) {
  const auto dotted = [](const std::string& name) {
    auto parts = split(name, '.');
    std::erase(parts, "");
    return parts.empty() ? "." : "." + join(parts, ".") + ".";
  };
  std::set<std::string> used;
  const auto rename = [&](auto& entries) {
    for (auto& [name, member] : entries) {
      auto text = dotted(name);
      const auto rule = std::ranges::find_if(
          renames, [&](const auto& each) { return text.find(dotted(each.first)) != std::string::npos; });
      if (rule == renames.end()) continue;
      text.replace(text.find(dotted(rule->first)), dotted(rule->first).size(), dotted(to_text(rule->second)));
      name = text.substr(1, text.size() - 2);
      used.insert(rule->first);
    }
  };
  for (auto& place : places) {
    rename(place.entries);
    rename(place.extra_state);
    if (place.versions) rename(*place.versions);
  }
  Names unused;
  for (const auto& [from, to] : renames) {
    if (!used.contains(from)) unused.push_back(from);
  }
  return unused;
}

/// Tries every reading, for one idea of which name parts are mere wrappers.
class Finder {
 public:
  /// `module` is DataParallel's wrapper, but can also be a real layer's name.
  Finder(const Model& model, bool drops_module, const StatedForms& forms)
      : model_(model), drops_module_(drops_module), forms_(forms) {
    for (const auto& layer : model.layers()) layers_[unwrapped(layer.name)] = layer.name;
    for (const auto& weight : model.weights()) {
      names_.push_back(unwrapped(weight.name));
      stems_.insert(stem_of(weight.name));
    }
    const auto prefixes = prefixes_of(names_.empty() ? "" : names_.front());
    std::ranges::copy_if(prefixes, std::back_inserter(model_prefixes_), [&](const auto& prefix) {
      return std::ranges::all_of(names_, [&](const auto& name) { return name.starts_with(prefix); });
    });
  }

  void add_readings(const Place& place, const std::optional<std::string>& chosen_prefix,
                    std::vector<Reading>& readings) const {
    // An optimizer's state has a dictionary for each weight, and trying them all would take quadratic time.
    if (std::ranges::none_of(place.entries, [&](const auto& entry) { return stems_.contains(stem_of(entry.first)); }))
      return;
    for (const auto& model_prefix : model_prefixes_) {
      const auto chosen = chosen_prefix ? unwrapped(*chosen_prefix) : "";
      const auto prefixes =
          chosen_prefix ? Names{chosen.empty() ? "" : chosen + "."} : likely_prefixes(place, model_prefix);
      if (readings.size() + prefixes.size() > limits::weight_sets) {
        throw Error(
            std::format("more than {} parts of the checkpoint could be the model's weights", limits::weight_sets),
            "choose one with `key` and `prefix`");
      }
      for (const auto& prefix : prefixes) {
        if (auto reading = read(place, prefix, model_prefix); !reading.recipes.empty())
          readings.push_back(std::move(reading));
      }
    }
  }

 private:
  std::string unwrapped(const std::string& name) const {
    auto parts = split(name, '.');
    std::erase_if(parts, [&](const auto& part) {
      return part.empty() || part == "_orig_mod" || part == "_checkpoint_wrapped_module" ||
             part == "_fsdp_wrapped_module" || (drops_module_ && part == "module");
    });
    return join(parts, ".");
  }

  /// What a weight's name has in common with those of its parts: "weight" for "fc.weight_orig".
  static std::string stem_of(const std::string& name) { return leaf_name(name).substr(0, leaf_name(name).find('_')); }

  /// "", "a." and "a.b." for "a.b.c"
  static Names prefixes_of(const std::string& name) {
    Names prefixes{""};
    for (auto dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
      prefixes.push_back(name.substr(0, dot + 1));
    return prefixes;
  }

  /// The prefixes after which some key names one of the model's layers, shortest first.
  Names likely_prefixes(const Place& place, const std::string& model_prefix) const {
    std::set<std::string> owners;
    for (const auto& name : names_) owners.insert(parent_name(name.substr(model_prefix.size())));
    std::set<std::string> found{""};
    for (const auto& [stored, member] : place.entries) {
      const auto name = unwrapped(stored);
      for (const auto& prefix : prefixes_of(name)) {
        const auto rest = name.substr(prefix.size());
        const auto owner = parent_name(rest);
        if (owners.contains(owner) &&
            (!owner.empty() || owners.size() == 1 || std::ranges::count(names_, model_prefix + rest) > 0))
          found.insert(prefix);
      }
    }
    Names prefixes(found.begin(), found.end());
    std::ranges::stable_sort(prefixes, {}, &std::string::size);
    return prefixes;
  }

  void add_layer_state(const Place& place, Reading& reading) const {
    const auto own_name = [&](const std::string& stored) {
      const auto name = unwrapped(stored);
      if (!name.starts_with(reading.prefix)) return std::optional<std::string>();
      const auto own = reading.model_prefix + name.substr(reading.prefix.size());
      const auto layer = layers_.find(parent_name(own));
      return std::optional(layer == layers_.end() ? own : child_name(layer->second, leaf_name(own)));
    };
    std::ranges::copy(place.unwanted, std::back_inserter(reading.ignored));
    for (const auto& [key, state] : place.extra_state) {
      if (const auto name = own_name(key)) reading.extra_state[*name] = state;
    }
    if (!place.versions) return;
    reading.versions.emplace();
    // A wrapper has a version too, and gives way to the layer inside it, whose key is longer.
    auto versions = *place.versions;
    std::ranges::stable_sort(versions, {}, [](const auto& entry) { return entry.first.size(); });
    for (const auto& [key, version] : versions) {
      if (const auto name = own_name(key)) (*reading.versions)[parent_name(*name)] = version;
    }
  }

  Reading read(const Place& place, const std::string& prefix, const std::string& model_prefix) const {
    Reading reading{place.key, prefix, model_prefix};
    std::map<std::string, std::string> unused;
    for (const auto& [stored, member] : place.entries) {
      const auto name = unwrapped(stored);
      if (!name.starts_with(prefix)) {
        reading.ignored.push_back(stored);
      } else if (const auto own = model_prefix + name.substr(prefix.size());
                 reading.stored.emplace(own, member).second) {
        unused[own] = stored;
      } else {
        reading.unexpected.push_back(stored);
      }
    }

    reading.spellings = unused;
    add_layer_state(place, reading);

    std::set<std::string> bound_ties;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      const Weight& weight = model_.weights()[i];
      auto recipe = find_recipe(names_[i], reading.stored, parent_name(weight.name), forms_);
      // An old `gamma` stands for `weight` only if the model has no `gamma` of its own.
      if (!recipe || (recipe->keys.front() != names_[i] && std::ranges::count(names_, recipe->keys.front()) > 0))
        continue;
      for (const auto& key : recipe->keys) unused.erase(key);
      const auto* tensor = reading.stored.at(recipe->keys.front())->as<at::Tensor>();
      // Early releases had no tensors without dimensions.
      if (tensor && tensor->sizes() != weight.value.sizes() &&
          (weight.value.dim() != 0 || tensor->sizes() != at::IntArrayRef{1})) {
        reading.mis_shaped.push_back(std::format("`{}` is {} in the checkpoint and {} in the model", weight.name,
                                                 format_shape(tensor->sizes()), format_shape(weight.value.sizes())));
        reading.has_placeholders = reading.has_placeholders || tensor->numel() == 0;
      }
      bound_ties.insert(weight.tie);
      reading.recipes[weight.name] = std::move(*recipe);
    }
    for (const auto& weight : model_.weights()) {
      if (is_required(weight) && !bound_ties.contains(weight.tie)) reading.missing.push_back(weight.name);
    }
    for (const auto& [own, stored] : unused) reading.unexpected.push_back(stored);
    return reading;
  }

  const Model& model_;
  bool drops_module_;
  const StatedForms& forms_;
  Names names_;
  Names model_prefixes_;
  std::map<std::string, std::string> layers_;  ///< By their unwrapped names.
  std::set<std::string> stems_{"weight", "gamma", "beta", "original", "original0"};
};

/// The memory that a reading takes its weights from. Two readings of the same memory are one.
std::map<std::string, TensorIdentity> sources_of(const Reading& reading) {
  std::map<std::string, TensorIdentity> sources;
  for (const auto& [name, recipe] : reading.recipes) {
    const auto* tensor = reading.stored.at(recipe.keys.front())->as<at::Tensor>();
    if (tensor && tensor->numel() > 0) sources[name] = identity_of(*tensor);
  }
  return sources;
}

bool is_whole(const Reading& reading) { return reading.missing.empty() && reading.mis_shaped.empty(); }

/// Higher is better.
std::pair<bool, std::size_t> fit_of(const Reading& reading) {
  return {is_whole(reading), is_whole(reading) ? 0 : 2 * reading.recipes.size() - reading.mis_shaped.size()};
}

std::vector<Reading> best_readings(const std::vector<Place>& places, const Model& model, const Search& search) {
  std::vector<Reading> readings;
  for (const bool drops_module : {false, true}) {
    const Finder finder(model, drops_module, search.forms);
    for (const auto& place : places) finder.add_readings(place, search.prefix, readings);
  }
  if (search.taken)
    std::erase_if(readings, [&](const Reading& reading) { return sources_of(reading) == sources_of(*search.taken); });
  if (readings.empty()) return {};

  const auto best = std::ranges::max(readings | std::views::transform(fit_of));
  std::erase_if(readings, [&](const Reading& reading) { return fit_of(reading) < best; });
  std::vector<Reading> distinct;
  for (auto& reading : readings) {
    if (std::ranges::count(distinct, sources_of(reading), sources_of) == 0) distinct.push_back(std::move(reading));
  }
  return distinct;
}

/// Another set of weights under a prefix of its own is no surprise, once the pipeline has chosen between them.
void ignore_other_set(Reading& reading, const Reading& other) {
  if (other.key != reading.key || other.prefix.size() <= reading.prefix.size()) return;
  const auto moved = std::ranges::stable_partition(reading.unexpected,
                                                   [&](const auto& name) { return !name.starts_with(other.prefix); });
  reading.ignored.insert(reading.ignored.end(), moved.begin(), moved.end());
  reading.unexpected.erase(moved.begin(), moved.end());
}

}  // namespace

std::string Reading::options() const {
  Names parts;
  if (!key.empty()) parts.push_back("key = " + to_string(Literal{key}));
  if (!prefix.empty() || key.empty()) parts.push_back("prefix = " + to_string(Literal{prefix}));
  return join(parts, ", ");
}

bool is_required(const Weight& weight) {
  return weight.is_parameter ||
         (weight.is_persistent && (weight.name.ends_with("running_mean") || weight.name.ends_with("running_var")));
}

Names missing_buffers(const Model& model, const Reading& reading) {
  std::set<std::string> bound_ties;
  for (const auto& [name, recipe] : reading.recipes) bound_ties.insert(model.weight(name).tie);
  Names missing;
  for (const auto& weight : model.weights()) {
    if (!is_required(weight) && weight.is_persistent && !bound_ties.contains(weight.tie))
      missing.push_back(weight.name);
  }
  return missing;
}

void apply_rules(const Model& model, const LoadingRules& rules, Reading& reading) {
  if (model.knows_persistence()) {
    // Old checkpoints lack the batch counter, which only training uses.
    std::ranges::copy_if(missing_buffers(model, reading), std::back_inserter(reading.missing),
                         [](const std::string& name) { return leaf_name(name) != "num_batches_tracked"; });
  }
  std::erase_if(reading.missing, [&](const std::string& name) { return rules.unsaved.contains(name); });
}

Reading find_reading(const Datum& checkpoint, const Model& model, const Search& search) {
  std::vector<Place> places;
  const auto key = search.key.value_or("");
  add_places(checkpoint.at(key, "the checkpoint"), key, search.unwanted, places);
  if (places.empty())
    throw Error(std::format("{} holds no dictionary of tensors", key.empty() ? "the checkpoint" : "`" + key + "`"));
  if (search.key && places.back().key == key) places.erase(places.begin(), places.end() - 1);
  if (const auto unused = apply_renames(places, search.renames); !unused.empty() && !search.is_partial) {
    throw Error(std::format("`rename` has {}, which matches no key of the checkpoint", list_names(unused)));
  }

  auto readings = best_readings(places, model, search);
  if (readings.empty()) {
    const auto& largest =
        *std::ranges::max_element(places, {}, [](const Place& place) { return place.entries.size(); });
    const auto stored = std::views::keys(largest.entries);
    const auto wanted = model.weights() | std::views::transform(&Weight::name);
    throw Error(
        std::format("no key of the checkpoint names a weight of the model: it has {}, and the model is missing {}",
                    list_names({stored.begin(), stored.end()}, 4), list_names({wanted.begin(), wanted.end()}, 4)),
        "check that it is a checkpoint of this model, and set `key`, `prefix` or `rename` if its names differ");
  }
  if (readings.size() > 1 && (is_whole(readings.front()) || search.is_partial)) {
    Names choices;
    for (const auto& reading : readings) choices.push_back("\n    " + reading.options());
    throw Error(std::format("the checkpoint is ambiguous: {} sets of weights fit the model:{}", readings.size(),
                            join(choices, "")),
                "choose one with `key` or `prefix`");
  }
  Reading& chosen = readings.front();
  if (search.taken) ignore_other_set(chosen, *search.taken);
  if (search.prefix && !chosen.unexpected.empty()) {
    for (const auto& other : best_readings(places, model, {.taken = &chosen})) {
      if (is_whole(other)) ignore_other_set(chosen, other);
    }
  }
  return chosen;
}

}  // namespace kiln::binding
