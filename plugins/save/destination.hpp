#pragma once

#include <filesystem>
#include <optional>

#include <kiln/kiln.hpp>
#include <kiln/staging.hpp>

namespace kiln::save {

/// Where an artifact goes: at its path or, if it is versioned, in the next numbered folder beside that.
struct Destination {
  std::filesystem::path path;
  bool is_versioned = false;

  /// What `Staging` is given. A server would take a hidden folder among a model's versions for one of them, so the
  /// staging folder of a version goes beside the model's.
  std::filesystem::path staged_as(const std::filesystem::path& written) const;
  std::filesystem::path file_in(const Staging& staging) const { return staging.folder() / path.filename(); }
  /// The artifact that a new one succeeds, if there is one.
  std::optional<std::filesystem::path> predecessor() const;

  /// Moves what is staged into place, and reports it as `result`, with its paths and its size.
  void publish(const Context& context, Staging& staging, event::ArtifactPublished result) const;

 private:
  /// Returns the version's folder.
  std::filesystem::path publish_version(const Context& context, Staging& staging) const;
};

}  // namespace kiln::save
