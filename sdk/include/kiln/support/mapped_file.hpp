#pragma once

// Reading files by mapping them, and telling whether they have changed.

#include <concepts>
#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include <kiln/support/places.hpp>

namespace kiln {

/// Bytes, and whatever keeps them in memory.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  /// Throws unless the range lies inside.
  Bytes slice(std::size_t offset, std::size_t size) const;
  /// Bytes that keep a text of their own.
  static Bytes owning(std::string bytes);
};

/// Maps a whole file, which is first downloaded if it lies in a store. The pages are private, so no write can reach the
/// file.
Bytes map_file(const std::filesystem::path& path);

/// Takes mapped pages out of the process's memory until they are next read. Any that hold no file's content stay.
void release_pages(std::string_view bytes);

/// A file that another file names. It is an error if that leads out of the folder.
std::filesystem::path file_within(const std::filesystem::path& folder, const std::string& name);

/// Reaches files on a reader's behalf. A context's opener records what the run depends on: each file, and each absence.
class FileOpener {
 public:
  /// Tells whether a file exists.
  using Probe = std::function<bool(const std::filesystem::path&)>;

  FileOpener() = default;
  template <std::invocable<const std::filesystem::path&> Open>
  FileOpener(Open open, Probe probe = {}) : open_(std::move(open)), probe_(std::move(probe)) {}

  /// Maps a file, or throws an error that names it.
  Bytes operator()(const std::filesystem::path& path) const { return open_(path); }
  /// Whether a file is there.
  bool exists(const std::filesystem::path& path) const { return probe_ ? probe_(path) : places::exists(path); }

 private:
  std::function<Bytes(const std::filesystem::path&)> open_;
  Probe probe_;
};

/// Differs once a file has been written to, replaced or removed, whatever is done to its size and time.
std::string change_stamp(const std::filesystem::path& path);

/// The seconds since a file was last written.
double age_of(const std::filesystem::path& path);

/// A quick hash as 32 hexadecimal digits, the same on every machine.
std::string text_hash(std::string_view text);

/// A quick hash of a file, which is read piece by piece so that it does not count as the process's memory. That of a
/// folder is the hash of a line for each of its files, with the file's hash and name, as `sha256sum` prints them.
/// For an object in a store, its identity stands in.
std::string content_hash(const std::filesystem::path& path);
/// The same for what this process has finished writing. Each file is read only once, even if it has been moved since.
std::string final_hash(const std::filesystem::path& path);

/// The `content_hash` of a file or folder, and its SHA-256, which is made in the same way.
struct Digests {
  std::string content_hash;
  std::string sha256;
};

/// Both digests of what is finished, for which each file is read only once.
Digests digests_of(const std::filesystem::path& path);
/// The same for a file that another thread is about to write. It reads behind the writer until told to stop.
Digests follow_digests(const std::filesystem::path& path, const std::stop_token& is_written);

}  // namespace kiln
