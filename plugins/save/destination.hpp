#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include <kiln/kiln.hpp>
#include <kiln/staging.hpp>

namespace kiln::save {

/// The texts that go beside a model's versions, such as a server's config, by their files' names.
using Settings = std::map<std::string, std::string>;

/// Where an artifact goes: at its path or, if it is versioned, in the next numbered folder beside that.
struct Destination {
  std::filesystem::path path;
  bool is_versioned = false;
  std::optional<std::int64_t> kept_versions;

  void check(Review& review, bool is_folder) const;

  /// What `Staging` is given. A server would take a hidden folder among a model's versions for one of them, so the
  /// staging folder of a version goes beside the model's. In a store, it is the ledger that a run takes hold of.
  std::filesystem::path staged_as(const std::filesystem::path& written) const;
  std::filesystem::path file_in(const Staging& staging) const { return staging.folder() / path.filename(); }
  /// Throws if it can be told already that nothing could be published.
  void require_open() const;
  /// The artifact that a new one succeeds, if there is one.
  std::optional<std::filesystem::path> predecessor() const;

  /// Moves what is staged into place, and reports it as `result`, with its paths and its size. Then it removes what is
  /// not to be kept.
  void publish(const Context& context, Staging& staging, event::ArtifactPublished result,
               const Settings& settings) const;
};

}  // namespace kiln::save
