// The formats that hold weights and no graph.
#include <algorithm>
#include <format>

#include <kiln/files/state_dict.hpp>
#include <kiln/kiln.hpp>
#include <kiln/stage/provenance.hpp>

namespace kiln::save {
namespace {

namespace fs = std::filesystem;

class StoredWeights final : public Artifact {
 public:
  explicit StoredWeights(const Datum& weights) : weights_(tensors_in(weights)) {
    std::erase_if(weights_,
                  [](const auto& entry) { return std::ranges::any_of(split(entry.first, '.'), is_extra_state); });
  }

  std::string runtime() const override { return "kiln's reader"; }
  c10::IValue run(const std::vector<c10::IValue>& /*arguments*/) const override {
    throw Error("the file holds only weights, and cannot be run");
  }
  NamedTensors weights() const override { return weights_; }

 private:
  NamedTensors weights_;
};

class WeightFormat : public Format {
 public:
  bool runs() const override { return false; }
  std::map<std::string, std::string> obstacles() const override {
    return {{"quantized weights", "has no form for quantized weights"}};
  }
};

class Safetensors final : public WeightFormat {
 public:
  Names options() const override { return {"metadata"}; }

  void write(Context& context, const SaveOptions& options, const fs::path& path) const override {
    write_safetensors(path, state_dict(context.model()), options.metadata);
  }

  std::unique_ptr<Artifact> reopen(Context& /*context*/, const SaveOptions& /*options*/,
                                   const fs::path& path) const override {
    return std::make_unique<StoredWeights>(read_data(path));
  }
};

class Checkpoint final : public WeightFormat {
 public:
  Names options() const override { return {"key", "keep", "extra"}; }

  void write(Context& context, const SaveOptions& options, const fs::path& path) const override {
    Datum::Mapping weights;
    for (const auto& [name, tensor] : state_dict(context.model()))
      weights.entries.emplace_back(Datum{name}, Datum{tensor});
    add_layer_state(context, weights);
    if (options.key.empty()) {
      if (!options.keep.empty() || !options.extra.empty())
        throw Error("an empty `key` gives a bare state_dict, which has no room for `keep` or `extra`");
      write_torch_save(path, {std::move(weights)});
      return;
    }
    Datum::Mapping entries = kept_entries(context, options);
    entries.entries.emplace(entries.entries.begin(), Datum{options.key}, Datum{std::move(weights)});
    for (const auto& [name, value] : options.extra) entries.entries.emplace_back(Datum{name}, to_datum(value));
    write_torch_save(path, {std::move(entries)});
  }

  std::unique_ptr<Artifact> reopen(Context& /*context*/, const SaveOptions& options,
                                   const fs::path& path) const override {
    return std::make_unique<StoredWeights>(read_data(path).at(options.key, "the file"));
  }

 private:
  /// Without it `load_state_dict` would miss the extra state, and take every layer for its earliest version.
  static void add_layer_state(const Context& context, Datum::Mapping& weights) {
    const auto* state = context.find(layer_state);
    if (!state) return;
    const auto root = context.model().is_specialised() ? context.entry_point().layer : "";
    for (const auto& [key, value] : state->entries) {
      const auto* name = key.as<std::string>();
      if (name && is_within(*name, root)) weights.entries.emplace_back(Datum{relative_name(*name, root)}, value);
    }
    LayerVersions versions;
    for (const auto& [layer, version] : versions_in(*state)) {
      if (is_within(layer, root)) versions[relative_name(layer, root)] = version;
    }
    if (!versions.empty()) add_versions(weights, versions);
  }

  static Datum::Mapping kept_entries(const Context& context, const SaveOptions& options) {
    const auto* source = context.find(source_checkpoint);
    Datum::Mapping kept;
    Names names;
    for (const auto& [name, member] : source ? (*source)->members() : Datum{}.members()) {
      names.push_back(name);
      const bool is_wanted =
          std::ranges::any_of(options.keep, [&](const auto& glob) { return matches_glob(glob, names.back()); });
      if (is_wanted && name != options.key && !find(options.extra, name))
        kept.entries.emplace_back(Datum{name}, *member);
    }
    for (const auto& glob : options.keep) {
      if (std::ranges::any_of(names, [&](const auto& name) { return matches_glob(glob, name); })) continue;
      throw Error(std::format("`keep` has `{}`, which matches no entry of the source checkpoint", glob),
                  suggest(glob, names, 8));
    }
    return kept;
  }
};

}  // namespace

KILN_FORMAT(Safetensors, "safetensors", ".safetensors")
KILN_FORMAT(Checkpoint, "checkpoint", ".ckpt")

}  // namespace kiln::save
