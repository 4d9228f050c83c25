// The formats that LibTorch runs.
#include <format>

#include <kiln/format/graph_hash.hpp>
#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>

#include "export_module.hpp"
#include "own_memory.hpp"

namespace kiln::save {
namespace {

namespace fs = std::filesystem;
namespace jit = torch::jit;

class ReopenedModel final : public Artifact {
 public:
  ReopenedModel(Model model, const Context& context, fs::path path)
      : model_(std::move(model)), path_(std::move(path)), entry_(context.model().locate(context.entry_point())) {
    model_.set_device(context.model().device());
  }

  std::string runtime() const override { return "LibTorch " TORCH_VERSION " on " + model_.device().str(); }
  c10::IValue run(const std::vector<c10::IValue>& arguments) const override { return model_.call(entry_, arguments); }
  std::function<void()> prepare(const std::vector<c10::IValue>& arguments) const override {
    return model_.prepare(entry_, arguments);
  }
  NamedTensors weights() const override { return state_dict(model_); }
  std::optional<Transcript> transcript(const Example& example) const override {
    auto call = example;
    call.entry = entry_;
    return transcript_of(model_, call);
  }
  bool add_to(GraphHash& hash) const override {
    hash.add_archive(map_file(path_));
    return true;
  }

 private:
  Model model_;
  fs::path path_;
  EntryPoint entry_;
};

constexpr auto another_format = R"(save it before that stage, or save "torchscript")";

/// A format that keeps its metadata as extra files of its archive.
class ProgramFormat : public Format {
 public:
  void declare(Declaration& format) override {
    format.option("metadata", metadata_, "Text to store with the model, as extra files.");
  }

  void check(Review& review) override {
    for (const auto& [key, text] : metadata_) {
      if (key.empty() || key.find('/') != std::string::npos)
        review.error("metadata", std::format("`{}` cannot be a key of `metadata`", key), "use a name without /");
    }
  }

  bool runs() const override { return true; }

 protected:
  /// Neither format says what shapes its methods take and give, which the next version's `compatible` must know.
  Metadata extra_files(const Context& context, const SaveOptions& options) const {
    auto files = metadata_;
    if (const auto* own = context.find(source_extra_files)) files.insert(own->begin(), own->end());
    files.merge(labels_as_metadata(context));
    if (!options.will_verify) return files;
    const auto entry = context.model().locate(context.entry_point());
    files[signature_file] =
        signature_text(child_name(entry.layer, entry.method), context.reference(), context.examples());
    return files;
  }

 private:
  Metadata metadata_;
};

/// Returns whether any layer has the method.
bool call_on_each_layer(const jit::Module& module, const std::string& name) {
  bool found = false;
  for (const auto& layer : module.modules()) {
    const auto method = layer.find_method(name);
    if (method) (*method)({});
    found = found || method.has_value();
  }
  return found;
}

class TorchScript final : public ProgramFormat {
 public:
  void declare(Declaration& format) override {
    ProgramFormat::declare(format);
    format.summary("A module for torch.jit.load and LibTorch.");
    format.option("methods", methods_, "More methods to verify, on the inputs that the model file records for them.");
    format.option("freeze", freezes_, "Fold the weights into the graph, as torch.jit.freeze does.");
    format.option("pack", packs_, "Call each layer's `_pack` for writing, and `_unpack` after the verifying load.");
  }

  std::vector<EntryPoint> entry_points(const Context& context) const override {
    std::vector entries{context.entry_point()};
    for (const auto& method : methods_) {
      if (method != child_name(entries.front().layer, entries.front().method)) entries.push_back({.method = method});
    }
    return entries;
  }

  void write(Context& context, const SaveOptions& options, const fs::path& path) const override {
    auto model = context.model();
    if (!model.chosen_mode()) model.set_mode(Mode::Eval);
    auto module = graph::to_module(model, context.entry_point());
    if (packs_) {
      module = module.deepcopy();  // `_pack` may write into the weights, which the model shares.
      if (!call_on_each_layer(module, "_pack")) context.warn("`pack` did nothing: no layer has a `_pack` method");
    }
    if (freezes_) module = frozen(module, context);
    give_views_own_memory(module);
    export_module(module, extra_files(context, options), path);
  }

  std::unique_ptr<Artifact> reopen(Context& context, const SaveOptions& /*options*/,
                                   const fs::path& path) const override {
    const auto model = Model::load(path);
    if (!packs_) return std::make_unique<ReopenedModel>(model, context, path);
    const auto module = graph::to_module(model, context.model().locate(context.entry_point()));
    call_on_each_layer(module, "_unpack");
    return std::make_unique<ReopenedModel>(graph::from_module(module), context, path);
  }

 private:
  jit::Module frozen(const jit::Module& module, const Context& context) const {
    if (context.model().chosen_mode() == Mode::Train)
      throw Error("only a model in eval mode can be frozen", R"(set mode = "eval" in `set-mode`)");
    const auto entry = context.model().locate(context.entry_point());
    auto kept = methods_;
    kept.push_back(child_name(entry.layer, entry.method));
    std::erase(kept, "forward");
    // Folding batch norm changes the rounding, which an approximated model would amplify past the tolerance.
    return jit::freeze(module, kept, /*optimize_numerics=*/!context.is_approximate());
  }

  Names methods_;
  bool freezes_ = false;
  bool packs_ = false;
};

class Pt2 final : public ProgramFormat {
 public:
  void declare(Declaration& format) override {
    ProgramFormat::declare(format);
    format.summary("The exported program that the model came from, with the new weights.");
    format.refuses("quantized weights", "the format `pt2` keeps its graph unchanged, so it cannot be quantized",
                   another_format);
    format.refuses("smaller layers", "the format `pt2` keeps its graph unchanged, so its layers keep their sizes",
                   another_format);
    format.refuses("mixed precision", "the format `pt2` keeps its graph unchanged, so it cannot hold casts",
                   another_format);
  }

  void write(Context& context, const SaveOptions& options, const fs::path& path) const override {
    write_pt2(path, context.model(), extra_files(context, options));
  }

  std::unique_ptr<Artifact> reopen(Context& context, const SaveOptions& /*options*/,
                                   const fs::path& path) const override {
    const auto model = Model::load(path);
    // The file keeps every argument of the program, of which a specialised model takes only some.
    return std::make_unique<ReopenedModel>(context.model().is_specialised() ? context.specialised(model) : model,
                                           context, path);
  }
};

}  // namespace

KILN_FORMAT(TorchScript, "torchscript", ".pt .pth .ts")
KILN_FORMAT(Pt2, "pt2", ".pt2")

}  // namespace kiln::save
