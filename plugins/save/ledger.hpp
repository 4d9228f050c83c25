#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>

#include <kiln/stage/context.hpp>

namespace kiln::save {

/// What kiln has put, or set out to put, in a model's folder. It is a hidden file beside that folder, so that it
/// outlasts the run state. In a store it is the lock too: whoever wrote it last may publish.
struct Ledger {
  /// The hash of each file, by its path in the version's folder.
  using Files = std::map<std::string, std::string>;

  static std::filesystem::path path_for(const std::filesystem::path& model_folder);
  /// An empty one if there is none.
  static Ledger read(const std::filesystem::path& model_folder, const Context& context);

  /// No two calls give the same.
  std::string text() const;

  std::map<std::uint64_t, Files> versions;
  std::set<std::string> settings;  ///< The hashes of the configs and the labels.
};

}  // namespace kiln::save
