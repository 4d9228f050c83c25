#include <algorithm>
#include <format>

#include <kiln/stage/slots.hpp>

#include "baked_copies.hpp"
#include "bind.hpp"
#include "expect.hpp"
#include "lost_state.hpp"
#include "settings.hpp"
#include "training_run.hpp"

namespace kiln::load_checkpoint {
namespace {

namespace fs = std::filesystem;

/// TOML reads an unquoted `a.b = "c"` as nested tables.
void add_dotted(const Literal::Table& table, const std::string& prefix, Literal::Table& flat) {
  for (const auto& [from, to] : table) {
    const auto* nested = to.as<Literal::Table>();
    if (nested) {
      add_dotted(*nested, child_name(prefix, from), flat);
    } else {
      flat.push_back({child_name(prefix, from), to});
    }
  }
}

class LoadCheckpoint final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Load an architecture, and give it the weights of a checkpoint.")
        .effect(Effect::Redefines)
        .provides("model");
    stage
        .option("model", model_,
                "The architecture: a scripted or traced TorchScript file, or a .pt2. Without one, the "
                "`architecture.pt` that the callback left in `logdir`.")
        .reads();
    stage
        .option("checkpoint", checkpoint_,
                "The weights: a torch.save or safetensors file, or a folder of shards. Without one, the model file's "
                "own are used.")
        .reads();
    stage.option("logdir", logdir_, "A Catalyst log folder to take the checkpoint from.").reads();
    stage.option("checkpoint_name", checkpoint_name_, "Which checkpoint of `logdir`.");
    stage.option("key", key_, "The dotted path of the weights in the checkpoint. Found if only one fits.");
    stage.option("prefix", prefix_,
                 "What the checkpoint's keys have before the model's names. Found if only one fits.");
    stage
        .option("overlay", overlay_,
                "Where to find a partial set of weights, such as an average, to lay over the rest.")
        .choices({"key", "prefix"});
    stage.option(
        "rename", rename_,
        "Parts of the checkpoint's keys, and what the model calls them. The first that matches a key applies.");
    stage.option("strict", strict_, "Whether a missing weight, or one of a layer that the model lacks, is an error.");
    stage.option("ignore", unwanted_, "Keys of the checkpoint that the outputs do not depend on, as globs.");
    stage.option("weight_norm", forms_.weight_norm,
                 "The layers whose `original0` and `original1` in the checkpoint are those of weight norm, as globs.");
    stage.option("spectral_norm_dim", forms_.spectral_norm_dim,
                 "The `dim` of spectral norm by the layer or a glob, where the checkpoint does not show it.");
    stage.option("expect", expect_,
                 "A file, or a key of the checkpoint, with `inputs` and the `outputs` that the training code computed "
                 "in eval mode.");
    stage.option("max_age", max_age_, "Fail if the weights were written longer ago than this, such as \"36h\".");
    stage.option("device", device_, "Where the export computes.");
    stage.option("method_name", method_,
                 "The method that later stages run, if not `forward`. Unlike that of `trace`, it keeps the others.");
  }

  std::optional<EntryPoint> entry_point() const override {
    return method_ ? std::optional(EntryPoint{.method = *method_}) : std::nullopt;
  }

  void check(Review& review) override {
    if (!model_ && logdir_ && review.has_file(*logdir_ / "architecture.pt")) model_ = *logdir_ / "architecture.pt";
    if (!model_)
      review.error("model", "stage `load-checkpoint` needs the option `model`",
                   "name the architecture, which `kiln capture` writes");
    if (checkpoint_ && logdir_)
      review.error("logdir", "`checkpoint` and `logdir` both say where the weights are", "remove one of them");
    if (review.is_set("checkpoint_name") && !logdir_)
      review.error("checkpoint_name", "`checkpoint_name` needs a `logdir`", "add it, or name the file in `checkpoint`");
    if (logdir_ && !checkpoint_ && fs::exists(*logdir_)) {
      const auto found = find_in_logdir(*logdir_, checkpoint_name_, review);
      checkpoint_ = found.checkpoint;
      ranking_ = found.ranking;
    }
    for (const auto* option : {"key", "prefix", "overlay", "rename", "ignore", "weight_norm", "spectral_norm_dim"}) {
      if (review.is_set(option) && !checkpoint_ && !logdir_)
        review.error(option, std::format("`{}` needs a `checkpoint`", option), "add it");
    }
    add_dotted(std::exchange(rename_, {}), "", rename_);
    for (const auto& [option, table] :
         {std::pair{"rename", rename_}, {"overlay", overlay_.value_or(Literal::Table())}}) {
      if (std::ranges::all_of(table,
                              [](const auto& entry) { return entry.second.template as<std::string>() != nullptr; }))
        continue;
      review.error(option, std::format("the values of `{}` must be strings", option), "put them in quotes");
    }
    add_dotted(std::exchange(forms_.spectral_norm_dim, {}), "", forms_.spectral_norm_dim);
    for (const auto& [layer, axis] : forms_.spectral_norm_dim) {
      if (!axis.as<std::int64_t>())
        review.error("spectral_norm_dim", std::format("`{}` must have an integer", layer), "write 0 or 1");
    }
    if (expect_) forms_.weight_norm = {"*"};  // Which it will prove.
    if (max_age_ && !parse_duration(*max_age_))
      review.error("max_age", std::format("`{}` is no duration", *max_age_), "write \"36h\", with s, m, h, d or w");
    if (expect_) locate_expectation(*expect_, review);
    if (const auto problem = device_problem(device_))
      review.error("device", *problem,
                   "use \"cpu\", since artifacts run on any device, or build kiln against a LibTorch that has it");
  }

  void run(Context& context) override {
    if (ranking_) context.files()(*ranking_);
    if (max_age_) require_recent(checkpoint_.value_or(model_.value()), context);
    context.progress("reading " + display(model_.value()));
    const auto original = Model::load(model_.value(), context.files());
    const auto model_file = context.files()(*model_);
    const auto rules = binding::read_loading_rules(model_file);
    auto model = original;
    model.set_device(c10::Device(device_));
    // A script follows this flag. A later `set-mode` may choose otherwise.
    if (model.capture() == Capture::Scripted) model.set_mode(Mode::Eval);
    context.put(captured_model, model);
    context.put(source_extra_files, users_extra_files(model_file));
    context.put(layer_state, state_of_layers(nullptr, rules));
    auto checkpoint = std::make_shared<Datum>();
    if (checkpoint_) {
      context.progress("reading " + display(*checkpoint_));
      *checkpoint = read_data(*checkpoint_, context.files());
      if (fs::is_directory(*checkpoint_)) refuse_passed_over_files(*checkpoint_);
      if (const auto step = training_step(*checkpoint)) context.metric("training_step", {*step});
      const auto converted =
          rename_.empty() ? binding::in_module_layout(*checkpoint, *checkpoint_, model, rules) : std::nullopt;
      if (converted) context.info("converted the checkpoint from the layout in which the model's library saves it");
      load_weights(model, converted ? *converted : *checkpoint, rules, context);
      refuse_baked_copies(original, model, context, /*will_be_proven=*/expect_.has_value());
    }
    require_usable(model, original);
    refuse_untrained(model, original, rules);
    context.put(source_checkpoint, std::shared_ptr<const Datum>(checkpoint));

    if (expect_) {
      context.progress("checking `expect`");
      const auto record = expect_file_ ? read_data(*expect_file_, context.files())
                                       : checkpoint->at(*expect_, "`expect` is no file, and the checkpoint");
      const auto error = check_expectation(record, "`" + *expect_ + "`", model, context.entry_point());
      context.metric("expect_error", {error});
      context.info(std::format("agrees with `expect` to {:.2g}", error));
    }
    std::int64_t parameters = 0;
    for (const auto& weight : model.weights())
      parameters += weight.is_parameter && weight.is_first_of_tie() ? weight.value.numel() : 0;
    context.metric("parameters", {parameters});
    context.set_model(std::move(model));
  }

 private:
  void require_recent(const fs::path& source, const Context& context) const {
    const auto weights = weights_file(source, context.files());
    const auto limit = parse_duration(max_age_.value()).value();
    if (const auto age = age_of(weights); age > limit) {
      throw Error(std::format("{} is {} old, and `max_age` is {}", display(weights), format_duration(age), *max_age_),
                  "see whether the training still writes checkpoints");
    }
    context.notify(event::AgeLimited{display(weights), limit});
  }

  void locate_expectation(const std::string& expect, Review& review) {
    const auto path = review.as_path("expect");
    const Names file_extensions{".pt", ".pth", ".npz", ".safetensors", ".ckpt", ".pkl"};
    const bool may_be_key = (checkpoint_ || logdir_) && expect.find('/') == std::string::npos &&
                            std::ranges::count(file_extensions, path.extension().string()) == 0;
    // The run state lists each file that was looked for in vain, and a key may come from the environment.
    if (may_be_key && !fs::exists(path)) return;
    if (review.has_file(path)) {
      expect_file_ = path;
    } else {
      review.error("expect", display(path) + " does not exist", "name a file, or a key of the checkpoint");
    }
  }

  void load_weights(Model& model, const Datum& checkpoint, const binding::LoadingRules& rules, Context& context) const {
    if (model.weights().empty()) {
      throw Error(display(model_.value()) + " has no weights for a checkpoint to replace, as a frozen model has none",
                  "capture the model without freezing it");
    }
    std::optional<Reading> overlay;
    if (overlay_) {
      const auto text = [&](std::string_view name) {
        return find(*overlay_, name) ? std::optional(to_text(*find(*overlay_, name))) : std::nullopt;
      };
      overlay = binding::find_reading(checkpoint, model,
                                      {.key = text("key"),
                                       .prefix = text("prefix"),
                                       .renames = rename_,
                                       .is_partial = true,
                                       .unwanted = unwanted_,
                                       .forms = forms_});
      overlay->missing.clear();
    }
    auto reading = binding::find_reading(
        checkpoint, model, {key_, prefix_, rename_, overlay ? &*overlay : nullptr, !strict_, unwanted_, forms_});
    binding::apply_rules(model, rules, reading);
    if (!key_ && !prefix_ && !overlay_) refuse_passed_over_average(checkpoint, model, reading, unwanted_);
    judge(model, reading, strict_, context);
    const auto header = read_header(context.files()(weights_file(checkpoint_.value(), context.files())));
    refuse_lost_scales(checkpoint, header, model, reading, unwanted_);
    refuse_lost_adapter(checkpoint, model, reading, unwanted_);
    if (!expect_) {  // Otherwise the outputs themselves will show whether these matter.
      require_same_extra_state(reading, rules, unwanted_);
      require_plain_versions(reading, rules);
      if (fs::is_directory(*checkpoint_)) require_same_settings(*checkpoint_, rules, unwanted_, context.files());
    }
    context.put(layer_state, state_of_layers(&reading, rules));
    bind_weights(model, reading);
    context.metric("weights_loaded", {std::ssize(reading.recipes)});
    context.info(std::format("{} from {}{}", count_of(reading.recipes.size(), "weight"), display(checkpoint_.value()),
                             reading.key.empty() && reading.prefix.empty() ? "" : " (" + reading.options() + ")"));
    if (const auto absent = mark_absent_buffers(model, reading); !absent.empty()) {
      context.info("buffers that the checkpoint lacks keep the model file's values: " + list_names(absent));
    }
    if (!overlay) return;
    judge(model, *overlay, strict_, context);
    bind_weights(model, *overlay);
    context.info(std::format("{} overlaid ({})", count_of(overlay->recipes.size(), "weight"), overlay->options()));
  }

  std::optional<fs::path> model_;
  std::optional<fs::path> checkpoint_;
  std::optional<fs::path> logdir_;
  std::optional<fs::path> ranking_;
  std::string checkpoint_name_ = "best";
  std::optional<std::string> key_;
  std::optional<std::string> prefix_;
  std::optional<Literal::Table> overlay_;
  Literal::Table rename_;
  bool strict_ = true;
  Names unwanted_;
  binding::StatedForms forms_;
  std::optional<std::string> expect_;
  std::optional<std::string> method_;
  std::optional<fs::path> expect_file_;
  std::optional<std::string> max_age_;
  std::string device_ = "cpu";
};

}  // namespace

KILN_PLUGIN(LoadCheckpoint, "load-checkpoint")

}  // namespace kiln::load_checkpoint
