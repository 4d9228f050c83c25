#include <algorithm>
#include <utility>

#include <kiln/staging.hpp>
#include <kiln/support/mapped_file.hpp>

#include "descriptor.hpp"

namespace kiln {
namespace {

/// ext4 writes a file that was truncated to the disk as it is closed, which a scratch file has no need of.
int truncation_of(const std::filesystem::path& path) {
  std::error_code is_absent;
  return std::filesystem::file_size(path, is_absent) == 0 ? 0 : O_TRUNC;
}

}  // namespace

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | truncation_of(path_), 0666)) {
  if (descriptor_ < 0) throw file_error("create", path_);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void OutputFile::write(std::string_view bytes) noexcept {
  // A large write makes Linux look for huge pages, which a virtual machine must often get back from its host first.
  constexpr std::size_t slice = std::size_t{64} << 10U;
  for (auto rest = bytes; !rest.empty() && error_ == 0;) {
    const auto written = ::write(descriptor_, rest.data(), std::min(rest.size(), slice));
    if (written >= 0)
      rest.remove_prefix(static_cast<std::size_t>(written));
    else if (errno != EINTR)
      error_ = errno;
  }
  release_pages(bytes);
}

void OutputFile::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0 && error_ == 0) error_ = errno;
  if (error_ != 0) throw file_error("write", path_.filename(), error_);
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.close();
}

}  // namespace kiln
