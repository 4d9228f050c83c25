#include <cstdlib>
#include <utility>
#include <vector>

#include <kiln/staging.hpp>

#include "descriptor.hpp"

namespace kiln {
namespace fs = std::filesystem;
namespace {

void sync(const fs::path& path) {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(Descriptor(path).number()) != 0 && errno != EINVAL) throw file_error("write", path);
}

}  // namespace

Staging::Staging(fs::path destination) : destination_(std::move(destination)) {
  destination_ = fs::absolute(destination_);
  std::error_code error;
  fs::create_directories(destination_.parent_path(), error);
  if (error) throw file_error("create the folder", destination_.parent_path(), error.value());
  std::string pattern = destination_.parent_path() / ".kiln-XXXXXX";
  if (!::mkdtemp(pattern.data())) throw file_error("write in the folder", destination_.parent_path());
  folder_ = pattern;
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Staging::publish() {
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder_)) {
    if (entry.path() != main_file()) files.push_back(entry.path());
  }
  files.push_back(main_file());
  for (const auto& file : files) {
    const auto published = destination_.parent_path() / file.filename();
    sync(file);
    if (::rename(file.c_str(), published.c_str()) != 0) throw file_error("replace", published);
    sync(destination_.parent_path());
  }
}

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw file_error("create", path_);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void OutputFile::write(std::string_view bytes) noexcept {
  while (!bytes.empty() && error_ == 0) {
    const auto written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      error_ = errno;
    }
  }
}

void OutputFile::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0 && error_ == 0) error_ = errno;
  if (error_ != 0) throw file_error("write", path_.filename(), error_);
}

void write_file(const fs::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.close();
}

}  // namespace kiln
