#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace kiln {

/// Bytes, and whatever keeps them in memory.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  /// Throws unless the range lies inside.
  Bytes slice(std::size_t offset, std::size_t size) const;
  static Bytes owning(std::string bytes);
};

/// Maps a whole file. The pages are private, so no write can reach the file.
Bytes map_file(const std::filesystem::path& path);

/// A file that another file names. It is an error if that leads out of the folder.
std::filesystem::path file_within(const std::filesystem::path& folder, const std::string& name);

/// Maps a file on a reader's behalf. A context's opener also records the file as a source of the run.
using FileOpener = std::function<Bytes(const std::filesystem::path&)>;

// Both read the file piece by piece, so that it does not count as the process's memory.
std::string content_hash(const std::filesystem::path& path);
std::string sha256(const std::filesystem::path& path);

}  // namespace kiln
