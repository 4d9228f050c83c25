#include "destination.hpp"

#include <set>

#include <kiln/support/folders.hpp>

#include "versions.hpp"

namespace kiln::save {

namespace fs = std::filesystem;

fs::path Destination::staged_as(const fs::path& written) const {
  return is_versioned ? fs::weakly_canonical(written.parent_path()) : written;
}

std::optional<fs::path> Destination::predecessor() const {
  if (is_versioned) return Versions(path).latest;
  return is_artifact(path) ? std::optional(path) : std::nullopt;
}

void Destination::publish(const Context& context, Staging& staging, event::ArtifactPublished result) const {
  std::set<fs::path> side_files;
  for (const auto& file : fs::directory_iterator(staging.folder())) {
    if (const auto* sources = context.find(job_sources); sources && !is_versioned)
      (*sources)->require_spared(path.parent_path() / file.path().filename(), "this stage");
    if (file != file_in(staging)) side_files.insert(file.path().filename());
  }
  for (const auto& file : files_in(staging.folder())) result.bytes += fs::file_size(staging.folder() / file);
  context.require_unchanged_sources();
  if (!is_versioned) staging.publish();
  const auto folder = is_versioned ? publish_version(context, staging) : path.parent_path();
  result.path = display(folder / path.filename());
  for (const auto& name : side_files) result.side_files.push_back(display(folder / name));
  context.metric("bytes", {static_cast<std::int64_t>(result.bytes)});
  context.notify(result);
}

fs::path Destination::publish_version(const Context& context, Staging& staging) const {
  const Versions versions(path);
  const auto numbered = [&](std::uint64_t number) { return path.parent_path() / std::to_string(number); };
  // A later version, from other options, would be served in this one's place.
  const auto depend_on_absence_of = [&](std::uint64_t number) {
    context.files().exists(numbered(number) / path.filename());
  };
  if (versions.latest && holds_same_files(versions.latest->parent_path(), staging.folder())) {
    context.info(display(*versions.latest) + " has the same bytes, so there is no new version");
    depend_on_absence_of(versions.next);
    return versions.latest->parent_path();
  }
  if (versions.latest) inherit_permissions(*versions.latest, staging.folder());
  staging.publish_as_folder(staged_as(path) / std::to_string(versions.next));
  depend_on_absence_of(versions.next + 1);
  return numbered(versions.next);
}

}  // namespace kiln::save
