// The formats that hold weights and no graph.
#include <algorithm>
#include <format>

#include <kiln/files/state_dict.hpp>
#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>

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

/// The layers of a model that PyTorch has converted are no weights, and would be left out.
NamedTensors whole_state_dict(const Model& model) {
  const auto module = graph::as_loaded(model);
  for (const auto& [name, value] : module.named_attributes()) {
    if (!value.isCustomClass() || !matches_glob("*.quantized.*", value.type()->annotation_str())) continue;
    throw Error(
        std::format("PyTorch has packed `{}` for its int8 kernels, and a file of weights cannot hold that", name),
        R"(save "torchscript" or "onnx")");
  }
  return state_dict(model);
}

void refuse_quantized_weights(Declaration& format, const std::string& name) {
  format.refuses("quantized weights", std::format("the format `{}` has no form for quantized weights", name),
                 R"(save it before that stage, or save "torchscript")");
}

class Safetensors final : public Format {
 public:
  void declare(Declaration& format) override {
    format.summary("The weights alone, as safetensors.torch.save_model writes them.");
    format.option("metadata", metadata_, "Text to store in the header.");
    refuse_quantized_weights(format, "safetensors");
  }

  bool runs() const override { return false; }

  void write(Context& context, const SaveOptions& /*options*/, const fs::path& path) const override {
    write_safetensors(path, whole_state_dict(context.model()), metadata_);
  }

  std::unique_ptr<Artifact> reopen(Context& /*context*/, const SaveOptions& /*options*/,
                                   const fs::path& path) const override {
    return std::make_unique<StoredWeights>(read_data(path));
  }

 private:
  Metadata metadata_;
};

class Checkpoint final : public Format {
 public:
  void declare(Declaration& format) override {
    format.summary("The weights alone, as a state_dict for torch.load.");
    format.option("key", key_, "The entry that holds the weights. If it is empty, the file is a bare state_dict.");
    format.option("keep", keep_, "The entries of the source checkpoint to carry over, as globs.");
    format.option("extra", extra_, "More entries.");
    refuse_quantized_weights(format, "checkpoint");
  }

  void check(Review& review) override {
    if (find(extra_, key_))
      review.error("extra", std::format("`extra` would replace the weights under `{}`", key_), "choose another name");
    if (key_.empty() && !(keep_.empty() && extra_.empty()))
      review.error("key", "an empty `key` gives a bare state_dict, which has no room for `keep` or `extra`",
                   "name the entry for the weights, or remove those");
  }

  bool runs() const override { return false; }

  void write(Context& context, const SaveOptions& /*options*/, const fs::path& path) const override {
    Datum::Mapping weights;
    for (const auto& [name, tensor] : whole_state_dict(context.model()))
      weights.entries.emplace_back(Datum{name}, Datum{tensor});
    add_layer_state(context, weights);
    if (key_.empty()) {
      write_torch_save(path, {std::move(weights)});
      return;
    }
    Datum::Mapping entries = kept_entries(context);
    entries.entries.emplace(entries.entries.begin(), Datum{key_}, Datum{std::move(weights)});
    for (const auto& [name, value] : extra_) entries.entries.emplace_back(Datum{name}, to_datum(value));
    write_torch_save(path, {std::move(entries)});
  }

  std::unique_ptr<Artifact> reopen(Context& /*context*/, const SaveOptions& /*options*/,
                                   const fs::path& path) const override {
    return std::make_unique<StoredWeights>(read_data(path).at(key_, "the file"));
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

  Datum::Mapping kept_entries(const Context& context) const {
    const auto* found = context.find(source_checkpoint);
    const auto source = found ? *found : std::make_shared<const Datum>();
    Datum::Mapping kept;
    Names names;
    for (const auto& [name, member] : source->members()) {
      names.push_back(name);
      const bool is_wanted =
          std::ranges::any_of(keep_, [&](const auto& glob) { return matches_glob(glob, names.back()); });
      if (is_wanted && name != key_ && !find(extra_, name)) kept.entries.emplace_back(Datum{name}, *member);
    }
    for (const auto& glob : keep_) {
      if (std::ranges::any_of(names, [&](const auto& name) { return matches_glob(glob, name); })) continue;
      throw Error(std::format("`keep` has `{}`, which matches no entry of the source checkpoint", glob),
                  suggest(glob, names, 8));
    }
    return kept;
  }

  std::string key_ = "model_state_dict";
  Names keep_;
  Literal::Table extra_;
};

}  // namespace

KILN_FORMAT(Safetensors, "safetensors", ".safetensors")
KILN_FORMAT(Checkpoint, "checkpoint", ".ckpt")

}  // namespace kiln::save
