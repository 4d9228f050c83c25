#include "scratch_copy.hpp"

#include <kiln/staging.hpp>

#include "descriptor.hpp"

namespace kiln {

NamelessFile::NamelessFile() {
  const auto folder = std::filesystem::temp_directory_path();
  std::string name = folder / "kiln-XXXXXX";
  descriptor_ = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw file_error("write in TMPDIR, which is", folder);
  ::unlink(name.c_str());
}

NamelessFile::~NamelessFile() { ::close(descriptor_); }

std::optional<Bytes> scratch_copy(std::string_view bytes) {
  constexpr std::size_t piece = std::size_t{16} << 20U;
  try {
    const NamelessFile scratch;
    // The artifact may have to go on the same disk.
    const auto room = std::filesystem::space(scratch.path());
    if (room.available < bytes.size() + std::min<std::uintmax_t>(room.capacity / 4, std::uintmax_t{8} << 30U))
      return std::nullopt;
    OutputFile file(scratch.path());
    for (std::size_t start = 0; start < bytes.size(); start += piece) file.write(bytes.substr(start, piece));
    file.close();
    return map_file(scratch.path());
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace kiln
