#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include <caffe2/serialize/inline_container.h>

#include <kiln/staging.hpp>

namespace kiln {

/// An output file in the form that LibTorch's writers take.
inline std::function<std::size_t(const void*, std::size_t)> sink_into(OutputFile& file) {
  return [&file](const void* data, std::size_t size) {
    file.write({static_cast<const char*>(data), size});
    return size;
  };
}

/// PyTorch's zip container. It adds the version, byte order and id entries by itself.
class ZipWriter {
 public:
  explicit ZipWriter(const std::filesystem::path& path) : file_(path), zip_(sink_into(file_)) {}

  void require_version(std::uint64_t version) { zip_.setMinVersion(version); }
  void add(const std::string& name, std::string_view bytes) { zip_.writeRecord(name, bytes.data(), bytes.size()); }

  void close() {
    zip_.writeEndOfFile();
    file_.close();
  }

 private:
  OutputFile file_;
  caffe2::serialize::PyTorchStreamWriter zip_;
};

}  // namespace kiln
