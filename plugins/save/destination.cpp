#include "destination.hpp"

#include <kiln/support/folders.hpp>

#include "ledger.hpp"
#include "new_version.hpp"
#include "retention.hpp"
#include "versions.hpp"

namespace kiln::save {

namespace fs = std::filesystem;

void Destination::check(Review& review, bool is_folder) const {
  const bool is_remote = places::is_remote(path);
  if (is_remote && is_folder && !is_versioned)
    review.error("path", "a store cannot replace a folder at once", "add `versioned = true`");
  if (is_remote && is_versioned && !places::is_remote(path.parent_path().parent_path()))
    review.error("path", "versions need a prefix of their own in the bucket",
                 "write " + display(path.parent_path() / "MODEL" / path.filename()));
  try {
    if (is_folder && !is_versioned && !is_remote) require_replaceable_folder(path);
  } catch (const Error& error) {
    review.error("path", error.what(), "");
  }
}

fs::path Destination::staged_as(const fs::path& written) const {
  if (!is_versioned) return written;
  const auto folder = written.parent_path();
  return places::is_remote(written) ? Ledger::path_for(folder) : fs::weakly_canonical(folder);
}

void Destination::require_open() const {
  const auto held = staged_as(path);
  if (places::is_remote(path) && change_stamp(held) != places::identity(held)) throw overtaken(display(path));
  if (!places::is_remote(path) && is_versioned) require_room_above(held);
}

std::optional<fs::path> Destination::predecessor() const {
  if (is_versioned) return Versions(path).latest;
  return is_artifact(path) ? std::optional(path) : std::nullopt;
}

void Destination::publish(const Context& context, Staging& staging, event::ArtifactPublished result,
                          const Settings& settings) const {
  Names side_files;
  for (const auto& file : places::entries(staging.folder())) {
    if (const auto* sources = context.find(job_sources); sources && !is_versioned)
      (*sources)->require_spared(path.parent_path() / file.filename(), "this stage");
    if (file != file_in(staging)) side_files.push_back(file.filename());
  }
  for (const auto& file : files_in(staging.folder())) result.bytes += fs::file_size(staging.folder() / file);
  const auto report = [&](const fs::path& folder) {
    result.path = display(folder / path.filename());
    if (places::is_remote(path)) result.hash = content_hash(folder / path.filename());
    for (const auto& name : side_files) result.side_files.push_back(display(folder / name));
    for (const auto& [name, text] : settings) result.side_files.push_back(display(path.parent_path() / name));
    context.metric("bytes", {static_cast<std::int64_t>(result.bytes)});
    context.notify(result);
  };

  context.require_unchanged_sources();
  if (is_versioned) {
    const auto in_use = kept_versions ? versions_in_use(path) : std::set<std::uint64_t>();
    NewVersion version(*this, context, staging);
    report(version.publish(settings));
    if (kept_versions) remove_old_versions(*this, version.ledger(), version.number(), in_use, context);
    return;
  }
  const auto old_data = kept_versions ? old_data_of(path, side_files) : std::vector<fs::path>();
  if (places::is_remote(path)) {
    for (const auto& file : places::entries(staging.folder()))
      context.notify(event::StagingOpened{path.parent_path() / file.filename()});
  }
  staging.publish([&] {
    if (places::is_remote(path)) context.require_unchanged_sources();
  });
  report(path.parent_path());
  if (kept_versions) remove_old_data(old_data, *kept_versions - 1, context);
}

}  // namespace kiln::save
