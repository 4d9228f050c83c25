#include <algorithm>
#include <cmath>
#include <format>
#include <future>
#include <set>

#include <c10/util/ScopeExit.h>

#include <kiln/model/mode.hpp>
#include <kiln/stage/provenance.hpp>
#include <kiln/stage/staged_elsewhere.hpp>
#include <kiln/staging.hpp>

#include "compatibility.hpp"
#include "gates.hpp"
#include "health.hpp"
#include "verify.hpp"
#include "versions.hpp"

namespace kiln::save {
namespace {

namespace fs = std::filesystem;

class Save final : public Stage, public StagedElsewhere {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Write the model, verify the written bytes, and only then publish them.").needs("model").publishes();
    stage.option("path", path_, "Where to publish.").required().writes();
    stage.option("format", format_name_, "The kind of file, if the extension of `path` does not tell.")
        .choices(registry::names("format"));
    stage.option("verify", verify_, "Whether to reopen the file and check it.");
    stage.option("tolerance", bounds_.tolerance, "The relative L2 error that the file may have against the model.")
        .range(0);
    stage
        .option("max_error", bounds_.max_error,
                "The largest drift from the reference that may be published. With no gate stated, 0.25.")
        .range(0);
    stage
        .option("min_agreement", bounds_.min_agreement,
                "The least share of integer outputs that must agree with the reference.")
        .range(0, 1);
    stage.option("versioned", is_versioned_, "Publish `repo/model.onnx` as `repo/N/model.onnx`, with the next number.");
    stage.option(
        "compatible", is_compatible_,
        "Refuse inputs or outputs that differ in name, type or shape from those of the file that it succeeds.");
    stage.option("freeze", options_.freeze, "TorchScript: fold the weights into the graph, as torch.jit.freeze does.");
    stage.option("pack", options_.pack,
                 "TorchScript: call each layer's `_pack` for writing, and `_unpack` after the verifying load.");
    stage.option("metadata", metadata_,
                 "Text to store with the model: extra files in TorchScript and .pt2, the header in safetensors, "
                 "properties in ONNX.");
    stage.option("key", options_.key, "Checkpoint: the entry that holds the weights.");
    stage.option("keep", options_.keep, "Checkpoint: the entries of the source checkpoint to carry over, as globs.");
    stage.option("extra", options_.extra, "Checkpoint: more entries.");
  }

  void check(Review& review) override {
    for (const auto& [key, value] : metadata_) {
      if (key.empty() || key.find('/') != std::string::npos)
        review.error("metadata", std::format("`{}` cannot be a key of `metadata`", key), "use a name without /");
      options_.metadata[key] = to_text(value);
    }
    for (const auto* gate : {"tolerance", "max_error", "min_agreement"}) {
      if (review.is_set(gate) && !verify_)
        review.error(gate, std::format("`{}` gates nothing with `verify = false`", gate), "remove one of them");
    }
    for (const auto& [gate, limit] :
         {std::pair{"tolerance", bounds_.tolerance}, {"max_error", bounds_.max_error.value_or(0)}}) {
      if (std::isinf(limit))
        review.error(gate, std::format("an infinite `{}` can stop no model", gate), "give the most that is acceptable");
    }
    if (bounds_.min_agreement == 0)
      review.error("min_agreement", "a `min_agreement` of 0 can stop no model", "raise it, or remove it");
    if (is_compatible_ && !verify_)
      review.error("compatible", "`compatible` compares what verification finds, so it needs `verify`",
                   "remove one of them");
    if (find(options_.extra, options_.key))
      review.error("extra", std::format("`extra` would replace the weights under `{}`", options_.key),
                   "choose another name");
    options_.will_verify = verify_;
    is_mode_chosen_ = review.has("mode");

    if (!format_name_) format_name_ = registry::name_for_alias("format", path_.extension());
    if (!format_name_) {
      review.error("path", std::format("no format has the extension `{}`", path_.extension().string()),
                   "set `format` to one of " + list_names(registry::names("format")));
      return;
    }
    format_ = registry::create<Format>("format", *format_name_);
    for (const auto& what : format_->needs()) review.needs(what);
    for (const auto& [what, why] : format_->obstacles()) {
      if (review.has(what))
        review.error("path", std::format("the format `{}` {}", *format_name_, why),
                     "save it before that stage, or save \"torchscript\"");
    }
    for (const auto* option : {"freeze", "pack", "metadata", "key", "keep", "extra"}) {
      if (!review.is_set(option) || std::ranges::count(format_->options(), option) > 0) continue;
      review.error(option, std::format("the format `{}` does not take `{}`", *format_name_, option),
                   "remove it, or set another `format`");
    }
  }

  /// A server would take a hidden folder among a model's versions for one of them, so it goes beside the model's.
  fs::path staged_as(const fs::path& written) const override {
    return is_versioned_ ? fs::weakly_canonical(written.parent_path()) : written;
  }

  void run(Context& context) override {
    if (format_->runs() && !is_mode_chosen_) refuse_training_behaviour(context);
    // Bad inputs fail before anything is written, and the model runs before the file takes memory beside it.
    if (verify_ && format_->runs()) context.examples().extremes();

    if (is_versioned_) require_room_above(staged_as(path_));
    Staging staging(staged_as(path_));
    context.notify(event::StagingOpened{staging.folder()});
    // Until it gets the permissions of the latest version, which may be private.
    if (std::error_code ignored; is_versioned_ && Versions(path_).latest)
      fs::permissions(staging.folder(), fs::perms::owner_all, ignored);
    context.progress("writing " + display(path_));
    auto digests = write(context, staging);
    auto synced = std::async(std::launch::async, &Staging::sync_files, &staging);

    event::ArtifactPublished result{.format = format_name_.value(), .verified = "no"};
    if (verify_ || !context.checks().empty() || !context.gates().empty()) {
      context.progress("reopening " + display(path_));
      context.release_memory();
      const auto artifact = reopen(context, file_in(staging));
      if (verify_) verify(context, *artifact, result);
      for (const auto& check : context.checks()) run_check(check, *artifact);
      for (const auto& gate : context.gates())
        add_measures(gate.judge(context, format_->runs() ? artifact.get() : nullptr), context, result);
    }
    const auto succeeded = is_versioned_ ? Versions(path_).latest : path_;
    if (is_compatible_ && succeeded && fs::exists(*succeeded))
      require_compatible(context, *format_, options_, *succeeded, file_in(staging));
    synced.get();
    const auto [hash, sha] = digests.get();
    result.hash = hash;
    result.sha256 = sha;
    publish(context, staging, result);
  }

 private:
  fs::path file_in(const Staging& staging) const { return staging.folder() / path_.filename(); }

  static void refuse_training_behaviour(const Context& context) {
    if (const auto evidence = training_behaviour(context.model(), context.entry_point())) {
      throw Error(std::format("the model was captured in train mode ({}), and would be published so", *evidence),
                  "capture it again after `model.eval()`, or choose the mode with a `set-mode` stage");
    }
  }

  std::future<Digests> write(Context& context, const Staging& staging) const {
    if (!context.wants_sha256()) {
      format_->write(context, options_, file_in(staging));
      return std::async(std::launch::async, [file = file_in(staging)] { return Digests{content_hash(file)}; });
    }
    // Writing takes one core, so another hashes the file as it grows.
    const std::stop_source is_written;
    auto digests = std::async(std::launch::async, follow_digests, file_in(staging), is_written.get_token());
    const auto tell_follower = c10::make_scope_exit([&] { is_written.request_stop(); });
    format_->write(context, options_, file_in(staging));
    return digests;
  }

  void publish(const Context& context, Staging& staging, event::ArtifactPublished& result) const {
    std::set<fs::path> side_files;
    for (const auto& file : fs::directory_iterator(staging.folder())) {
      if (const auto* sources = context.find(job_sources); sources && !is_versioned_)
        (*sources)->require_spared(path_.parent_path() / file.path().filename(), "this stage");
      result.bytes += file.file_size();
      if (file != file_in(staging)) side_files.insert(file.path().filename());
    }
    context.require_unchanged_sources();
    if (!is_versioned_) staging.publish();
    const auto folder = is_versioned_ ? publish_version(context, staging) : path_.parent_path();
    result.path = display(folder / path_.filename());
    for (const auto& name : side_files) result.side_files.push_back(display(folder / name));
    context.metric("bytes", {static_cast<std::int64_t>(result.bytes)});
    context.notify(result);
  }

  /// Returns the version's folder.
  fs::path publish_version(const Context& context, Staging& staging) const {
    const Versions versions(path_);
    const bool is_new = !versions.latest || !holds_same_files(versions.latest->parent_path(), staging.folder());
    const auto numbered = [&](std::uint64_t number) { return path_.parent_path() / std::to_string(number); };
    if (is_new && versions.latest) inherit_permissions(*versions.latest, staging.folder());
    if (is_new) staging.publish_as_folder(staged_as(path_) / std::to_string(versions.next));
    if (!is_new) context.info(display(*versions.latest) + " has the same bytes, so there is no new version");
    // A later version, from other options, would be served in this one's place.
    context.files().exists(numbered(versions.next + (is_new ? 1 : 0)) / path_.filename());
    return is_new ? numbered(versions.next) : versions.latest->parent_path();
  }

  std::unique_ptr<Artifact> reopen(Context& context, const fs::path& file) const {
    try {
      return format_->reopen(context, options_, file);
    } catch (const std::exception& error) {
      throw VerificationError("the written file does not open: " + explain(error));
    }
  }

  void verify(const Context& context, const Artifact& artifact, event::ArtifactPublished& result) const {
    result.verified = format_->runs() ? "outputs" : "weights";
    result.verified_on = artifact.runtime();
    Distance drift;
    if (format_->runs()) {
      const auto verdict = verify_outputs(context, artifact, bounds_.tolerance);
      if (verdict.distance) {
        result.measures.emplace_back("error", verdict.distance->error);
      } else {
        result.verified = "structure";
        context.warn(
            "the model is random, and the file's runtime draws other numbers, so they were compared over several "
            "draws");
      }
      result.accepts = accepted_sizes(context.model(), context.entry_point(), examples_for(context, artifact).shapes());
      drift = verdict.drift;
      drift.include(context.drift());
      const Model& model = intended_model(context);
      if (model.chosen_mode() != Mode::Train && model.is_random(context.examples().all().front()))
        context.warn("the model is still random in eval mode");
    } else {
      verify_weights(context, artifact);
      result.measures.emplace_back("error", 0);
      if (!context.has_examples() && !bounds_.max_error && !bounds_.min_agreement) return;
      verify_history(context, bounds_.tolerance);
      drift = context.drift();
    }
    const bool is_judged = format_->runs() || can_run(context);
    if (is_judged) require_healthy(context, context.reference());
    if (format_->runs() || (is_judged && context.is_approximate())) require_some_number(context);
    gate_drift(context, drift, bounds_);
    if (is_judged && context.is_approximate() && !is_gate_stated(context, bounds_))
      require_healthy(context, intended_model(context));
    if (is_judged && !is_gate_stated(context, bounds_)) require_each_output_alive(context, intended_model(context));
    result.measures.emplace_back("drift", drift.error);
    if (drift.agreement) result.measures.emplace_back("agreement", *drift.agreement);
  }

  /// A file of weights needs no inputs, so it is no error if those of the model file do not work.
  static bool can_run(const Context& context) {
    try {
      return !context.examples().all().empty();
    } catch (const Error&) {
      return false;
    }
  }

  /// A second figure of one name, as from the same metric on other data, gets a number.
  static void add_measures(const Gate::Measures& measures, const Context& context, event::ArtifactPublished& result) {
    for (const auto& [name, value] : measures) {
      auto unique = name;
      for (int count = 2; std::ranges::count(std::views::keys(result.measures), unique) > 0; ++count)
        unique = std::format("{}_{}", name, count);
      context.metric(unique, {value});
      result.measures.emplace_back(unique, value);
    }
  }

  static void run_check(const Check& check, const Artifact& artifact) {
    try {
      check.run(artifact);
    } catch (const std::exception& error) {
      throw VerificationError(std::format("the check `{}` failed: {}", check.name, explain(error)));
    }
  }

  fs::path path_;
  std::optional<std::string> format_name_;
  std::shared_ptr<Format> format_;
  bool verify_ = true;
  bool is_versioned_ = false;
  bool is_compatible_ = false;
  bool is_mode_chosen_ = false;
  Bounds bounds_;
  Literal::Table metadata_;
  SaveOptions options_{.key = "model_state_dict"};
};

}  // namespace

KILN_PLUGIN(Save, "save")

}  // namespace kiln::save
