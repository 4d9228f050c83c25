#pragma once

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>

#include <fcntl.h>
#include <unistd.h>

#include <kiln/support/error.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

inline Error file_error(const std::string& action, const std::filesystem::path& path, int code = errno) {
  return Error("cannot " + action + " " + display(path) + ": " + std::generic_category().message(code));
}

/// A file or folder that is open for reading.
class Descriptor {
 public:
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  explicit Descriptor(const std::filesystem::path& path)
      : number_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (number_ < 0) throw file_error("read", path);
  }
  ~Descriptor() { ::close(number_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace kiln
