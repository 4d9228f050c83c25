#pragma once

// Writing files so that a reader sees the old content or the new, and never a part.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

namespace kiln {

class Claim;

/// A hidden folder beside a destination, in which its files are written and checked. It goes away with this object.
///
/// While it lives, no other process can stage that destination. The kernel lifts the lock if the process dies, and
/// whoever takes it next clears what was left.
class Staging {
 public:
  /// What to do if another process is staging the same destination.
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
  void publish();
  /// Syncs every file and makes the folder itself appear, whole, under a new name beside the destination.
  void publish_as_folder(const std::filesystem::path& name);

  /// Removes the `folder()` of a process that has died, unless another has taken over.
  static void clear_abandoned(const std::filesystem::path& folder);
  /// Clears whatever was abandoned at a destination. False if a live process is staging it.
  static bool is_idle(const std::filesystem::path& destination);

 private:
  void publish_main_folder();

  std::filesystem::path destination_;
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
