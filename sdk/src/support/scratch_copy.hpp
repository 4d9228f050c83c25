#pragma once

#include <optional>

#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// A file in TMPDIR that has no name, so that the kernel removes it however the process ends.
class NamelessFile {
 public:
  NamelessFile();
  ~NamelessFile();
  NamelessFile(const NamelessFile&) = delete;
  NamelessFile& operator=(const NamelessFile&) = delete;

  std::filesystem::path path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_ = -1;
};

/// The bytes, mapped from such a file, so that they take memory only while they are in use. Nothing if that would
/// leave TMPDIR with little room.
std::optional<Bytes> scratch_copy(std::string_view bytes);

}  // namespace kiln
