#include <cmath>
#include <format>
#include <future>

#include <c10/util/ScopeExit.h>

#include <kiln/model/mode.hpp>
#include <kiln/stage/staged_elsewhere.hpp>
#include <kiln/support/folders.hpp>

#include "compatibility.hpp"
#include "destination.hpp"
#include "judge.hpp"
#include "served.hpp"
#include "triton/repository.hpp"
#include "verify.hpp"

namespace kiln::save {
namespace {

namespace fs = std::filesystem;

class Save final : public Stage, public StagedElsewhere {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Write the model, verify the written bytes, and only then publish them.").needs("model").publishes();
    stage.option("path", destination_.path, "Where to publish.").required().writes();
    stage.choice("format", format_, "path", "The kind of artifact, if the extension of `path` does not tell.");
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
    stage.option("versioned", destination_.is_versioned,
                 "Publish `repo/model.onnx` as `repo/N/model.onnx`, with the next number.");
    stage
        .option("keep_versions", destination_.kept_versions,
                "Remove all but this many of the versions, or of the `.data` files, that kiln has published there.")
        .range(1);
    stage.option("triton", is_for_triton_,
                 "Write `config.pbtxt` and the labels beside the versions, or check the ones that you have edited.");
    stage.option(
        "compatible", is_compatible_,
        "Refuse inputs or outputs that differ in name, type or shape from those of the file that it succeeds.");
  }

  void check(Review& review) override {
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
    is_mode_chosen_ = review.has("mode");
    destination_.check(review, is_folder());
    if (is_for_triton_) triton::check_options(review, format_.name, destination_.is_versioned, verify_);
  }

  fs::path staged_as(const fs::path& written) const override { return destination_.staged_as(written); }

  void run(Context& context) override {
    const auto encoded = format_->encoded(context.model());
    if (encoded.is_same_state(context.model())) {
      save(context);
    } else {
      save(*context.approximated("save", encoded));
    }
  }

 private:
  /// A staged artifact, and what is being found out about it.
  struct Trial {
    const fs::path& file;
    Published& predecessor;
    KnownGraph& graph;
    event::ArtifactPublished& result;
  };

  bool is_folder() const { return format_.declaration->is_writing_folder(); }
  SaveOptions options() const { return {.will_verify = verify_}; }

  void save(const Context& context) const {
    const auto served = served_by(format_, context);
    // The calls of several entry points build on each other, so they are all made each time.
    KnownGraph graph(*served.front().context, served.size() == 1 && verify_ && format_->runs() ? format_.name : "",
                     bounds_.tolerance);
    for (const auto& each : served) prepare(*each.context, graph);
    destination_.require_open();
    Staging staging(staged_as(destination_.path));
    context.notify(event::StagingOpened{staging.folder()});
    Published predecessor(destination_, context, staging);
    // Until it gets the permissions of what it succeeds, which may be private.
    if (std::error_code ignored; predecessor.path()) fs::permissions(staging.folder(), fs::perms::owner_all, ignored);
    const auto file = destination_.file_in(staging);
    context.progress("writing " + display(destination_.path));
    auto digests = is_folder() ? write_folder(served, file) : write_file(served, file);
    auto synced = std::async(std::launch::async, &Staging::sync_files, &staging);

    event::ArtifactPublished result{.format = format_.name, .verified = "no"};
    if (verify_ || !context.checks().empty()) judge({file, predecessor, graph, result}, served);
    if (is_compatible_) require_compatible(*served.front().context, *format_, options(), predecessor, file);
    const auto settings =
        is_for_triton_ ? triton::settings_for(*served.front().context, file, destination_.path) : Settings();
    synced.get();
    const auto [hash, sha] = digests.get();
    result.hash = hash;
    result.sha256 = sha;
    destination_.publish(context, staging, result, settings);
  }

  /// Bad inputs fail before anything is written, and the model runs before the file takes memory beside it.
  void prepare(const Context& context, const KnownGraph& graph) const {
    if (format_->runs() && !is_mode_chosen_) refuse_training_behaviour(context);
    if (!format_->runs() || !verify_) return;
    const auto& examples = context.examples();
    if (!graph.is_likely()) examples.extremes();
  }

  static void refuse_training_behaviour(const Context& context) {
    if (const auto evidence = training_behaviour(context.model(), context.entry_point())) {
      throw Error(std::format("the model was captured in train mode ({}), and would be published so", *evidence),
                  "capture it again after `model.eval()`, or choose the mode with a `set-mode` stage");
    }
  }

  /// A later report could not work it out from a store without a download.
  bool needs_sha256(const Context& context) const {
    return context.wants_sha256() || places::is_remote(destination_.path);
  }

  std::future<Digests> digests_later(const Context& context, const fs::path& file) const {
    return std::async(std::launch::async, [file, wants_sha256 = needs_sha256(context)] {
      return wants_sha256 ? digests_of(file) : Digests{final_hash(file)};
    });
  }

  void write(const std::vector<Served>& served, const fs::path& path) const {
    format_->write(*served.front().context, options(), path);
    for (const auto& each : served) format_->write_entry_point(*each.context, options(), path);
  }

  std::future<Digests> write_file(const std::vector<Served>& served, const fs::path& file) const {
    const Context& context = *served.front().context;
    // Writing takes one core, so another works out the slower digest as the file grows.
    const std::stop_source is_written;
    std::future<Digests> followed;
    if (needs_sha256(context)) followed = std::async(std::launch::async, follow_digests, file, is_written.get_token());
    const auto tell_follower = c10::make_scope_exit([&] { is_written.request_stop(); });
    write(served, file);
    if (!fs::is_regular_file(file))
      throw Error(std::format("the format `{}` wrote no file at its path", format_.name),
                  "a format that writes a folder must declare `writes_folder`");
    return followed.valid() ? std::move(followed) : digests_later(context, file);
  }

  std::future<Digests> write_folder(const std::vector<Served>& served, const fs::path& folder) const {
    fs::create_directory(folder);
    write(served, folder);
    for (const auto& entry : fs::directory_iterator(folder.parent_path())) {
      if (entry != folder)
        throw Error(
            std::format("the format `{}` wrote {} outside its folder", format_.name, entry.path().filename().string()));
    }
    write_manifest(folder);
    return digests_later(*served.front().context, folder);
  }

  void judge(const Trial& trial, const std::vector<Served>& served) const {
    Generating generating;
    if (served.size() == 1) {
      judge_entry_point(trial, served.front(), bounds_, generating);
      return;
    }
    for (const auto& each : served) {
      each.context->info(std::format("checking `{}`", each.name()));
      try {
        judge_entry_point(trial, each, applicable(bounds_, *each.context), generating);
      } catch (const Error& error) {
        throw Error(std::format("in `{}`, {}", each.name(), error.what()), "", error.status());
      }
    }
  }

  void judge_entry_point(const Trial& trial, const Served& served, const Bounds& bounds, Generating& generating) const {
    const auto& [file, predecessor, graph, result] = trial;
    if (!verify_ && served.checks.empty()) return;
    Context& context = *served.context;
    if (verify_ && format_->runs() && !graph.is_likely()) run_ahead(context);
    context.progress("reopening " + display(destination_.path));
    context.release_memory();
    const auto artifact = reopen(context, file);
    const Candidate candidate{context, artifact.get(), format_->runs(),
                              [&] { return trial.predecessor.open(context, *format_, options()); }};
    if (verify_) judge_artifact(candidate, bounds, graph, generating, result);
    if (verify_ && format_->runs() && result.accepts.empty())
      result.accepts = accepted_sizes(context.model(), context.entry_point(), candidate.examples().shapes());
    run_checks(served.checks, candidate, result);
  }

  std::unique_ptr<Artifact> reopen(Context& context, const fs::path& file) const {
    try {
      return format_->reopen(context, options(), file);
    } catch (const std::exception& error) {
      throw VerificationError("the written file does not open: " + explain(error));
    }
  }

  Destination destination_;
  Chosen<Format> format_;
  bool verify_ = true;
  bool is_compatible_ = false;
  bool is_for_triton_ = false;
  bool is_mode_chosen_ = false;
  Bounds bounds_;
};

}  // namespace

KILN_PLUGIN(Save, "save")

}  // namespace kiln::save
