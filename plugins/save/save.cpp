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
#include "verify.hpp"
#include "versions.hpp"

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
    try {
      if (is_folder() && !destination_.is_versioned) require_replaceable_folder(destination_.path);
    } catch (const Error& error) {
      review.error("path", error.what(), "");
    }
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
  bool is_folder() const { return format_.declaration->is_writing_folder(); }
  SaveOptions options() const { return {.will_verify = verify_}; }

  void save(const Context& context) const {
    const auto served = served_by(format_, context);
    for (const auto& each : served) prepare(*each.context);
    if (destination_.is_versioned) require_room_above(staged_as(destination_.path));
    Staging staging(staged_as(destination_.path));
    context.notify(event::StagingOpened{staging.folder()});
    // Until it gets the permissions of what it succeeds, which may be private.
    if (std::error_code ignored; destination_.predecessor())
      fs::permissions(staging.folder(), fs::perms::owner_all, ignored);
    const auto file = destination_.file_in(staging);
    context.progress("writing " + display(destination_.path));
    auto digests = is_folder() ? write_folder(served, file) : write_file(served, file);
    auto synced = std::async(std::launch::async, &Staging::sync_files, &staging);

    event::ArtifactPublished result{.format = format_.name, .verified = "no"};
    if (verify_ || !context.checks().empty()) judge(served, file, result);
    if (const auto old = destination_.predecessor(); old && is_compatible_)
      require_compatible(*served.front().context, *format_, options(), *old, file);
    synced.get();
    const auto [hash, sha] = digests.get();
    result.hash = hash;
    result.sha256 = sha;
    destination_.publish(context, staging, result);
  }

  /// Bad inputs fail before anything is written, and the model runs before the file takes memory beside it.
  void prepare(const Context& context) const {
    if (format_->runs() && !is_mode_chosen_) refuse_training_behaviour(context);
    if (format_->runs() && verify_) context.examples().extremes();
  }

  static void refuse_training_behaviour(const Context& context) {
    if (const auto evidence = training_behaviour(context.model(), context.entry_point())) {
      throw Error(std::format("the model was captured in train mode ({}), and would be published so", *evidence),
                  "capture it again after `model.eval()`, or choose the mode with a `set-mode` stage");
    }
  }

  static std::future<Digests> digests_later(const Context& context, const fs::path& file) {
    return std::async(std::launch::async, [file, wants_sha256 = context.wants_sha256()] {
      return wants_sha256 ? digests_of(file) : Digests{content_hash(file)};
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
    if (context.wants_sha256()) followed = std::async(std::launch::async, follow_digests, file, is_written.get_token());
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

  void judge(const std::vector<Served>& served, const fs::path& file, event::ArtifactPublished& result) const {
    Generating generating;
    if (served.size() == 1) {
      judge_entry_point(served.front(), file, bounds_, generating, result);
      return;
    }
    for (const auto& each : served) {
      each.context->info(std::format("checking `{}`", each.name()));
      try {
        judge_entry_point(each, file, applicable(bounds_, *each.context), generating, result);
      } catch (const Error& error) {
        throw Error(std::format("in `{}`, {}", each.name(), error.what()), "", error.status());
      }
    }
  }

  void judge_entry_point(const Served& served, const fs::path& file, const Bounds& bounds, Generating& generating,
                         event::ArtifactPublished& result) const {
    if (!verify_ && served.checks.empty()) return;
    Context& context = *served.context;
    if (verify_ && format_->runs()) run_ahead(context);
    context.progress("reopening " + display(destination_.path));
    context.release_memory();
    const auto artifact = reopen(context, file);
    const Candidate candidate{context, artifact.get(), format_->runs()};
    if (verify_) judge_artifact(candidate, bounds, generating, result);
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
  bool is_mode_chosen_ = false;
  Bounds bounds_;
};

}  // namespace

KILN_PLUGIN(Save, "save")

}  // namespace kiln::save
