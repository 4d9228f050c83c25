#pragma once

// Writing files so that a reader sees the old content or the new, and never a part.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

namespace kiln {

class Claim;

/// A hidden folder beside a destination, in which its files are written and checked. It goes away with this object.
///
/// While it lives, no other process can stage that destination. The kernel lifts the lock if the process dies, and
/// whoever takes it next clears what was left.
///
/// A destination in a store is staged in TMPDIR, and has no lock. Instead, it is published only if it is still as the
/// job first saw it.
class Staging {
 public:
  /// What to do if another process is staging the same destination. In a store, one that waits writes over any other.
  enum class IfHeld : std::uint8_t { TryLater, Wait };

  /// Makes the folder, and any folders above it that are missing.
  explicit Staging(std::filesystem::path destination, IfHeld if_held = IfHeld::TryLater);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  /// Where to write.
  const std::filesystem::path& folder() const { return folder_; }
  /// The path in there that has the destination's name.
  std::filesystem::path main_file() const { return folder_ / destination_.filename(); }

  /// Brings the files to the disk ahead of `publish`, which then has nothing to wait for. Any thread may call it.
  void sync_files() const;
  /// Syncs every file and moves it beside the destination, the main file last. If the main file is a folder, it takes
  /// the destination's place in one step, unless that would lose a file: see kiln/support/folders.hpp.
  void publish() { publish({}); }
  /// The same, but `confirm` is called just before the main file appears, and may throw to keep it back.
  void publish(const std::function<void()>& confirm);
  /// Syncs one file, and moves it to any path on the destination's disk or in its store.
  void publish_file(const std::filesystem::path& staged, const std::filesystem::path& published,
                    const std::function<void()>& confirm = {});
  /// Syncs every file and makes the folder itself appear, whole, under a new name beside the destination.
  void publish_as_folder(const std::filesystem::path& name);

  /// Removes the `folder()` of a process that has died, unless another has taken over. For a path in a store, it
  /// discards the unfinished uploads.
  static void clear_abandoned(const std::filesystem::path& folder);
  /// Clears whatever was abandoned at a destination. False if a live process is staging it.
  static bool is_idle(const std::filesystem::path& destination);

 private:
  void publish_main_folder();

  std::filesystem::path destination_;
  IfHeld if_held_;
  std::shared_ptr<Claim> claim_;
  std::filesystem::path folder_;
};

/// A new file, written in order. A failed write is thrown by `close`, since zip writers cannot be unwound.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  /// Appends to the file.
  void write(std::string_view bytes) noexcept;
  /// Finishes the file, and throws if any write has failed.
  void close();

 private:
  std::filesystem::path path_;
  int descriptor_;
  int error_ = 0;
};

/// Writes a whole file in place, or throws.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Replaces a small file, so that a reader sees the old content or the new.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace kiln
