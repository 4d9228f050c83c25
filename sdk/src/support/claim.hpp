#pragma once

#include <filesystem>
#include <memory>
#include <vector>

namespace kiln {

/// A hidden folder that one process holds at a time, by a lock on a file inside it. Nothing stays once it is let go.
class Claim {
 public:
  static std::filesystem::path folder_for(const std::filesystem::path& destination);

  /// Null if another process holds it and `waits` is false. Within a process, all who take one folder share it.
  static std::shared_ptr<Claim> take(const std::filesystem::path& folder, bool waits);

  /// A private folder in TMPDIR. Those that dead processes of this user have left there are cleared first.
  static std::shared_ptr<Claim> take_scratch();

  explicit Claim(std::filesystem::path folder) : folder_(std::move(folder)) {}
  ~Claim();
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  std::filesystem::path new_subfolder() const;

 private:
  bool open_lock_file();
  bool is_lock_file_current() const;
  void clear_leftovers() const;
  std::filesystem::path lock_file() const { return folder_ / "lock"; }

  std::filesystem::path folder_;
  std::vector<std::filesystem::path> made_parents_;  ///< Innermost first.
  int descriptor_ = -1;
  bool is_held_ = false;
};

}  // namespace kiln
