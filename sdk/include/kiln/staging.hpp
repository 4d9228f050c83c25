#pragma once

#include <filesystem>
#include <string_view>

namespace kiln {

/// A hidden folder beside a destination, in which its files are written and checked. It goes away with this object.
class Staging {
 public:
  explicit Staging(std::filesystem::path destination);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path main_file() const { return folder_ / destination_.filename(); }

  /// Syncs every file and moves it beside the destination, the main file last.
  void publish();

 private:
  std::filesystem::path destination_;
  std::filesystem::path folder_;
};

/// A new file, written in order. A failed write is thrown by `close`, since zip writers cannot be unwound.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes) noexcept;
  void close();

 private:
  std::filesystem::path path_;
  int descriptor_;
  int error_ = 0;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace kiln
