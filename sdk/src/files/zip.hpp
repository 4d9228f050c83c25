#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <kiln/support/mapped_file.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

/// A zip file in memory. Zip libraries copy entries out; this one finds where they lie, so that weights can be mapped.
class ZipArchive {
 public:
  explicit ZipArchive(Bytes file);

  /// Makes the folder that holds `marker` the root, since PyTorch names that folder after the file.
  bool enter_folder_of(std::string_view marker);

  /// In the order in which they are stored.
  Names names() const;
  bool contains(const std::string& name) const { return entries_.contains(root_ + name); }

  /// An entry whose checksum holds: a view of the file if it is stored, a copy if it is deflated.
  Bytes read(const std::string& name, bool is_checked = true) const;
  /// The same for every entry in a folder such as "data/", on all cores, by the rest of its name.
  std::map<std::string, Bytes> read_folder(const std::string& folder) const;

 private:
  struct Entry {
    std::uint16_t flags = 0, method = 0;
    std::uint32_t crc = 0;
    std::uint64_t stored_size = 0, size = 0, offset = 0;
  };

  void read_directory(std::uint64_t offset, std::uint64_t count);
  void check_unpacked_size() const;
  Bytes extract(const Entry& entry) const;

  Bytes file_;
  std::string root_;
  std::map<std::string, Entry> entries_;
  bool has_checksums_ = false;
};

}  // namespace kiln
