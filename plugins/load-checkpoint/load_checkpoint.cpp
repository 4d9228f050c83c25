#include <algorithm>
#include <format>

#include <kiln/stage/slots.hpp>

#include "adapter/adapter.hpp"
#include "average.hpp"
#include "baked_copies.hpp"
#include "bind.hpp"
#include "checkpoint.hpp"
#include "conventions.hpp"
#include "expect.hpp"
#include "learnt_scales.hpp"
#include "lost_state.hpp"
#include "settings.hpp"
#include "training_run.hpp"
#include "weight_sources.hpp"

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

void load_weights(Model& model, const std::deque<Checkpoint>& checkpoints, const binding::LoadingRules& rules,
                  Context& context) {
  const Checkpoint& last = checkpoints.back();
  const Reading& reading = last.reading();
  const auto content = std::make_shared<const Datum>(last.content());
  context.put(source_checkpoint, content);
  context.put(layer_state, state_of_layers(&reading, rules));
  if (const auto step = training_step(*content)) context.metric("training_step", {*step});
  bind_average(model, checkpoints);
  context.metric("weights_loaded", {std::ssize(reading.recipes)});
  const auto others = checkpoints.size() - 1;
  context.info(std::format("{} from {}{}{}", count_of(reading.recipes.size(), "weight"), display(last.path()),
                           reading.key.empty() && reading.prefix.empty() ? "" : " (" + reading.options() + ")",
                           others == 0 ? "" : ", averaged with " + count_of(others, "other checkpoint")));
  if (const auto absent = mark_absent_buffers(model, reading); !absent.empty())
    context.info("buffers that the checkpoint lacks keep the model file's values: " + list_names(absent));
  if (const auto& overlay = last.overlay())
    context.info(std::format("{} overlaid ({})", count_of(overlay->recipes.size(), "weight"), overlay->options()));
}

bool has_same_weights(const Model& model, const fs::path& path, const binding::LoadingRules& rules,
                      const Directions& directions, const Context& context) {
  auto loaded = model;
  std::deque<Checkpoint> checkpoints;
  try {
    checkpoints.emplace_back(path, model, rules, directions, context);
    bind_average(loaded, checkpoints);
  } catch (const StoreError&) {
    throw;
  } catch (const Error&) {
    return false;
  }
  return std::ranges::equal(loaded.weights(), model.weights(), same_bits, &Weight::value, &Weight::value);
}

bool is_same_file(const fs::path& one, const fs::path& other) {
  return fs::weakly_canonical(one / "") == fs::weakly_canonical(other / "");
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
        .option(
            "checkpoint", checkpoints_,
            "The weights: a torch.save or safetensors file, a folder of shards, or a distributed checkpoint. A list "
            "of them is averaged. Without one, the model file's own are used.")
        .reads();
    stage.option("adapter", adapter_, "A folder with a LoRA adapter, as PEFT saves it, to merge into those weights.")
        .reads();
    stage.option("logdir", logdir_, "A Catalyst log folder to take the checkpoint from.").reads();
    stage.option("checkpoint_name", checkpoint_name_, "Which checkpoint of `logdir`.");
    stage.option("key", directions_.key, "The dotted path of the weights in the checkpoint. Found if only one fits.");
    stage.option("prefix", directions_.prefix,
                 "What the checkpoint's keys have before the model's names. Found if only one fits.");
    stage
        .option("overlay", directions_.overlay,
                "Where to find a partial set of weights, such as an average, to lay over the rest.")
        .choices({"key", "prefix"});
    stage.option(
        "rename", directions_.renames,
        "Parts of the checkpoint's keys, and what the model calls them. The first that matches a key applies.");
    stage.option("strict", directions_.is_strict,
                 "Whether a missing weight, or one of a layer that the model lacks, is an error.");
    stage.option("ignore", directions_.unwanted, "Keys of the checkpoint that the outputs do not depend on, as globs.");
    stage.option("weight_norm", directions_.forms.weight_norm,
                 "The layers whose `original0` and `original1` in the checkpoint are those of weight norm, as globs.");
    stage.option("spectral_norm_dim", directions_.forms.spectral_norm_dim,
                 "The `dim` of spectral norm by the layer or a glob, where the checkpoint does not show it.");
    stage.option("expect", expect_,
                 "A file, or a key of the checkpoint, with `inputs` and the `outputs` that the training code computed "
                 "in eval mode.");
    stage.option("expect_for", expect_for_,
                 "The one `checkpoint` that `expect` was recorded for. Any other goes without.");
    stage.option("labels", labels_,
                 "The name of each class, if not those of the checkpoint's config or the model file.");
    stage.option("labels_file", labels_file_, "The same as a text file, with one name on each line.").reads();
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
    refuse_contradictions(review);
    if (logdir_ && checkpoints_.empty() && places::exists(*logdir_)) {
      const auto found = find_in_logdir(*logdir_, checkpoint_name_, review);
      if (found.checkpoint) checkpoints_ = {*found.checkpoint};
      ranking_ = found.ranking;
    }
    for (const auto* option : {"key", "prefix", "overlay", "rename", "ignore", "weight_norm", "spectral_norm_dim"}) {
      if (review.is_set(option) && checkpoints_.empty() && !logdir_)
        review.error(option, std::format("`{}` needs a `checkpoint`", option), "add it");
    }
    add_dotted(std::exchange(directions_.renames, {}), "", directions_.renames);
    for (const auto& [option, table] :
         {std::pair{"rename", directions_.renames}, {"overlay", directions_.overlay.value_or(Literal::Table())}}) {
      if (std::ranges::all_of(table,
                              [](const auto& entry) { return entry.second.template as<std::string>() != nullptr; }))
        continue;
      review.error(option, std::format("the values of `{}` must be strings", option), "put them in quotes");
    }
    add_dotted(std::exchange(directions_.forms.spectral_norm_dim, {}), "", directions_.forms.spectral_norm_dim);
    for (const auto& [layer, axis] : directions_.forms.spectral_norm_dim) {
      if (!axis.as<std::int64_t>())
        review.error("spectral_norm_dim", std::format("`{}` must have an integer", layer), "write 0 or 1");
    }
    if (expect_for_ && !expect_) review.error("expect_for", "`expect_for` needs an `expect`", "add it");
    if (expect_for_ && (adapter_ || !is_only_checkpoint(*expect_for_))) expect_.reset();
    if (model_ && is_only_checkpoint(*model_)) checkpoints_.clear();
    if (max_age_ && !parse_duration(*max_age_))
      review.error("max_age", std::format("`{}` is no duration", *max_age_), "write \"36h\", with s, m, h, d or w");
    if (expect_) locate_expectation(*expect_, review);
    if (const auto problem = device_problem(device_))
      review.error("device", *problem,
                   "use \"cpu\", since artifacts run on any device, or build kiln against a LibTorch that has it");
  }

  void run(Context& context) override {
    const auto open = context.files();
    if (ranking_) open(*ranking_);
    const auto sources = sources_of(open);
    if (max_age_) require_recent(sources, context);
    context.progress("reading " + display(model_.value()));
    const auto original = Model::load(model_.value(), open);
    const auto model_file = open(*model_);
    const auto rules = binding::read_loading_rules(model_file);
    if (expect_ && expect_for_ && was_overwritten(*expect_for_, rules)) {
      context.info(display(*expect_for_) + " has other weights than `expect` was recorded for");
      expect_.reset();
    }
    auto model = original;
    model.set_device(c10::Device(device_));
    // A script follows this flag. A later `set-mode` may choose otherwise.
    if (model.capture() == Capture::Scripted) model.set_mode(Mode::Eval);
    context.put(architecture_file, *model_);
    context.put(captured_model, model);
    context.put(source_extra_files, users_extra_files(model_file));
    context.put(layer_state, state_of_layers(nullptr, rules));
    context.put(source_checkpoint, std::make_shared<const Datum>());
    if (model.weights().empty() && (sources.adapter || !sources.checkpoints.empty())) {
      throw Error(display(*model_) + " has no weights for a checkpoint to replace, as a frozen model has none",
                  "capture the model without freezing it");
    }

    std::optional<Adapter> adapter;
    if (sources.adapter) adapter.emplace(*sources.adapter, model, rules, open);
    auto directions = directions_;
    directions.will_be_proven = expect_.has_value();
    if (expect_) directions.forms.weight_norm = {"*"};
    if (adapter) directions.supplied = adapter->supplied(model);
    const auto has_weights_of = [&](const fs::path& base) {
      return expect_ || has_same_weights(model, base, rules, directions, context);
    };
    if (sources.checkpoints.empty()) require_own_weights_to_suit(adapter, !adapter_, rules, has_weights_of);
    review_folders(sources.folders(open), adapter && !directions.supplied.empty(), rules, context);
    auto conventions = conventions_for(model_file, *context.find(source_folders), rules, open);
    conventions.labels = labels_file_ ? read_labels(*labels_file_, open) : labels_.value_or(conventions.labels);
    context.put(model_conventions, conventions);
    std::deque<Checkpoint> checkpoints;
    for (const auto& path : sources.checkpoints) {
      context.progress("reading " + display(path));
      checkpoints.emplace_back(path, model, rules, directions, context);
    }
    if (!checkpoints.empty()) load_weights(model, checkpoints, rules, context);
    if (adapter) adapter->replace_weights(model, context.entry_point());
    refuse_untrained(model, original, rules);
    if (adapter) {
      context.progress("merging " + display(sources.adapter.value()));
      adapter->merge_into(model, context.entry_point());
      context.metric("adapted_layers", {static_cast<std::int64_t>(adapter->adapted_layers())});
      context.info(
          std::format("merged {} into {}", display(*sources.adapter), count_of(adapter->adapted_layers(), "layer")));
    }
    if (adapter || !checkpoints.empty()) refuse_baked_copies(original, model, context, directions.will_be_proven);
    require_usable(model, original);
    convert_to_int8(model, rules.quantization, context);

    if (expect_) prove(model, checkpoints, context);
    std::int64_t parameters = 0;
    for (const auto& weight : model.weights())
      parameters += weight.is_parameter && weight.is_first_of_tie() ? weight.value.numel() : 0;
    context.metric("parameters", {parameters});
    context.set_model(std::move(model));
  }

 private:
  void refuse_contradictions(Review& review) const {
    if (review.is_set("checkpoint") && checkpoints_.empty())
      review.error("checkpoint", "`checkpoint` lists no file", "name one, or remove the option");
    if (!checkpoints_.empty() && logdir_)
      review.error("logdir", "`checkpoint` and `logdir` both say where the weights are", "remove one of them");
    if (review.is_set("checkpoint_name") && !logdir_)
      review.error("checkpoint_name", "`checkpoint_name` needs a `logdir`", "add it, or name the file in `checkpoint`");
    if (labels_ && labels_file_)
      review.error("labels_file", "`labels` and `labels_file` both name the classes", "remove one of them");
  }

  bool is_only_checkpoint(const fs::path& path) const {
    return checkpoints_.size() == 1 && is_same_file(checkpoints_.front(), path);
  }

  /// A trainer saves an adapter where it would save a checkpoint.
  WeightSources sources_of(const FileOpener& open) const {
    const bool is_adapter = !adapter_ && checkpoints_.size() == 1 && places::is_folder(checkpoints_.front()) &&
                            open.exists(checkpoints_.front() / adapter_config_name);
    return is_adapter ? WeightSources{{}, checkpoints_.front()} : WeightSources{checkpoints_, adapter_};
  }

  /// The config of a base says nothing of the head or the vocabulary that an adapter, the first folder, brings.
  void review_folders(std::vector<fs::path> folders, bool has_new_head, const binding::LoadingRules& rules,
                      Context& context) const {
    auto rules_for_base = rules;
    rules_for_base.labels.reset();
    rules_for_base.settings.erase("/vocab_size");
    for (const auto& folder : folders) {
      const auto& own = has_new_head && folder != folders.front() ? rules_for_base : rules;
      if (!expect_) require_same_settings(folder, own, directions_.unwanted, context.files());
    }
    if (has_new_head && folders.size() > 1) folders.resize(1);
    context.put(source_folders, folders);
  }

  void require_recent(const WeightSources& sources, const Context& context) const {
    const auto weights = sources.latest_file(context.files()).value_or(model_.value());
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
    const bool may_be_key = (!checkpoints_.empty() || logdir_) && expect.find('/') == std::string::npos &&
                            std::ranges::count(file_extensions, path.extension().string()) == 0;
    // The run state lists each file that was looked for in vain, and a key may come from the environment.
    if (may_be_key && !places::exists(path)) return;
    if (review.has_file(path)) {
      expect_file_ = path;
    } else {
      review.error("expect", display(path) + " does not exist", "name a file, or a key of the checkpoint");
    }
  }

  void prove(const Model& model, std::deque<Checkpoint>& checkpoints, Context& context) const {
    context.progress("checking `expect`");
    const auto& name = expect_.value();
    if (!expect_file_ && checkpoints.empty())
      throw Error(std::format("`{}` is no file, and an adapter has no such key", name), "name a file in `expect`");
    const auto record = expect_file_ ? read_data(*expect_file_, context.files())
                                     : checkpoints.back().entry(name, "`expect` is no file, and the checkpoint");
    const auto error = check_expectation(record, "`" + name + "`", model, context.entry_point());
    context.metric("expect_error", {error});
    context.info(std::format("agrees with `expect` to {:.2g}", error));
  }

  std::optional<fs::path> model_;
  std::vector<fs::path> checkpoints_;
  std::optional<fs::path> adapter_;
  std::optional<fs::path> logdir_;
  std::optional<fs::path> ranking_;
  std::string checkpoint_name_ = "best";
  Directions directions_;
  std::optional<fs::path> expect_for_;
  std::optional<std::string> expect_;
  std::optional<std::string> method_;
  std::optional<Names> labels_;
  std::optional<fs::path> labels_file_;
  std::optional<fs::path> expect_file_;
  std::optional<std::string> max_age_;
  std::string device_ = "cpu";
};

}  // namespace

KILN_PLUGIN(LoadCheckpoint, "load-checkpoint")

}  // namespace kiln::load_checkpoint
