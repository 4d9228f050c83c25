#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>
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

/// Takes mapped pages out of the process's memory until they are next read. Any that hold no file's content stay.
void release_pages(std::string_view bytes);

/// A file that another file names. It is an error if that leads out of the folder.
std::filesystem::path file_within(const std::filesystem::path& folder, const std::string& name);

/// Reaches files on a reader's behalf. A context's opener records what the run depends on: each file, and each absence.
class FileOpener {
 public:
  using Probe = std::function<bool(const std::filesystem::path&)>;

  FileOpener() = default;
  template <std::invocable<const std::filesystem::path&> Open>
  FileOpener(Open open, Probe probe = {}) : open_(std::move(open)), probe_(std::move(probe)) {}

  Bytes operator()(const std::filesystem::path& path) const { return open_(path); }
  bool exists(const std::filesystem::path& path) const { return probe_ ? probe_(path) : std::filesystem::exists(path); }

 private:
  std::function<Bytes(const std::filesystem::path&)> open_;
  Probe probe_;
};

/// Differs once a file has been written to, replaced or removed, whatever is done to its size and time.
std::string change_stamp(const std::filesystem::path& path);

/// The seconds since a file was last written.
double age_of(const std::filesystem::path& path);

/// 32 hexadecimal digits, the same on every machine.
std::string text_hash(std::string_view text);

// Both read the file piece by piece, so that it does not count as the process's memory.
std::string content_hash(const std::filesystem::path& path);
std::string sha256(const std::filesystem::path& path);

struct Digests {
  std::string content_hash;
  std::string sha256;
};

/// Both of those, from one reading.
Digests digests_of(const std::filesystem::path& path);
/// The same for a file that another thread is about to write. It reads behind the writer until told to stop.
Digests follow_digests(const std::filesystem::path& path, const std::stop_token& is_written);

}  // namespace kiln
