#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <vector>

namespace kiln::save {

/// Whether a path is a file, or a folder that kiln has published.
bool is_artifact(const std::filesystem::path& path);

/// The numbered folders beside a path, as in a Triton model repository.
struct Versions {
  explicit Versions(const std::filesystem::path& path);

  std::set<std::uint64_t> numbers;
  std::uint64_t next = 1;
  /// The file of that name in the highest version that has one, and the number of that version.
  std::optional<std::filesystem::path> latest;
  std::uint64_t latest_number = 0;
};

/// Whether a version already has every file of a staging folder, with the same content.
bool holds_same_files(const std::filesystem::path& version, const std::filesystem::path& staged);

/// The files of a staged version, relative to it, with the one that tells a reader of the others last.
std::vector<std::filesystem::path> in_order_of_upload(const std::filesystem::path& staged,
                                                      const std::filesystem::path& main);

/// Throws unless a folder can be made beside a model's, and then renamed into it.
void require_room_above(const std::filesystem::path& model_folder);

/// Gives a staging folder and its files the permissions of the version whose main file is `latest`.
void inherit_permissions(const std::filesystem::path& latest, const std::filesystem::path& staged);

}  // namespace kiln::save
