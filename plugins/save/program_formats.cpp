// The formats that LibTorch runs.
#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>
#include <kiln/stage/provenance.hpp>

#include "export_module.hpp"
#include "own_memory.hpp"

namespace kiln::save {
namespace {

namespace fs = std::filesystem;
namespace jit = torch::jit;

class ReopenedModel final : public Artifact {
 public:
  ReopenedModel(Model model, const Context& context)
      : model_(std::move(model)), entry_(context.model().locate(context.entry_point())) {
    model_.set_device(context.model().device());
  }

  std::string runtime() const override { return "LibTorch " TORCH_VERSION " on " + model_.device().str(); }
  c10::IValue run(const std::vector<c10::IValue>& arguments) const override { return model_.call(entry_, arguments); }
  std::function<void()> prepare(const std::vector<c10::IValue>& arguments) const override {
    return model_.prepare(entry_, arguments);
  }
  NamedTensors weights() const override { return state_dict(model_); }

 private:
  Model model_;
  EntryPoint entry_;
};

/// Neither format says what shapes its methods take and give, which the next version's `compatible` must know.
Metadata with_signature(const Context& context, const SaveOptions& options) {
  auto files = options.metadata;
  if (const auto* own = context.find(source_extra_files)) files.insert(own->begin(), own->end());
  if (!options.will_verify) return files;
  const auto entry = context.model().locate(context.entry_point());
  files[signature_file] =
      signature_text(child_name(entry.layer, entry.method), context.reference(), context.examples());
  return files;
}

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

class TorchScript final : public Format {
 public:
  bool runs() const override { return true; }
  Names options() const override { return {"freeze", "pack", "metadata"}; }

  void write(Context& context, const SaveOptions& options, const fs::path& path) const override {
    auto model = context.model();
    if (!model.chosen_mode()) model.set_mode(Mode::Eval);
    auto module = graph::to_module(model, context.entry_point());
    if (options.pack) {
      module = module.deepcopy();  // `_pack` may write into the weights, which the model shares.
      if (!call_on_each_layer(module, "_pack")) context.warn("`pack` did nothing: no layer has a `_pack` method");
    }
    if (options.freeze) module = frozen(module, context);
    give_views_own_memory(module);
    export_module(module, with_signature(context, options), path);
  }

  std::unique_ptr<Artifact> reopen(Context& context, const SaveOptions& options, const fs::path& path) const override {
    const auto model = Model::load(path);
    if (!options.pack) return std::make_unique<ReopenedModel>(model, context);
    const auto module = graph::to_module(model, context.model().locate(context.entry_point()));
    call_on_each_layer(module, "_unpack");
    return std::make_unique<ReopenedModel>(graph::from_module(module), context);
  }

 private:
  static jit::Module frozen(const jit::Module& module, const Context& context) {
    if (context.model().chosen_mode() == Mode::Train)
      throw Error("only a model in eval mode can be frozen", R"(set mode = "eval" in `set-mode`)");
    const auto entry = context.model().locate(context.entry_point());
    const auto method = child_name(entry.layer, entry.method);
    // Folding batch norm changes the rounding, which an approximated model would amplify past the tolerance.
    return jit::freeze(module, method == "forward" ? Names() : Names{method},
                       /*optimize_numerics=*/!context.is_approximate());
  }
};

class Pt2 final : public Format {
 public:
  bool runs() const override { return true; }
  Names options() const override { return {"metadata"}; }
  std::map<std::string, std::string> obstacles() const override {
    return {{"quantized weights", "keeps its graph unchanged, so it cannot be quantized"},
            {"mixed precision", "keeps its graph unchanged, so it cannot hold casts"}};
  }

  void write(Context& context, const SaveOptions& options, const fs::path& path) const override {
    write_pt2(path, context.model(), with_signature(context, options));
  }

  std::unique_ptr<Artifact> reopen(Context& context, const SaveOptions& /*options*/,
                                   const fs::path& path) const override {
    auto model = Model::load(path);
    if (!context.model().is_specialised()) return std::make_unique<ReopenedModel>(model, context);
    // The file keeps every argument of the program, of which the model now takes only some.
    Names kept;
    for (const auto& argument : context.model().signature(context.entry_point())) kept.push_back(argument.name());
    return std::make_unique<ReopenedModel>(model.specialised(context.entry_point(), kept), context);
  }
};

}  // namespace

KILN_FORMAT(TorchScript, "torchscript", ".pt .pth .ts")
KILN_FORMAT(Pt2, "pt2", ".pt2")

}  // namespace kiln::save
