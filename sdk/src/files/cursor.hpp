#pragma once

#include <array>
#include <bit>
#include <string_view>

#include <kiln/support/error.hpp>

namespace kiln {

static_assert(std::endian::native == std::endian::little, "the file readers assume a little-endian machine");

class CutShort : public Error {
 public:
  CutShort()
      : Error("it is truncated: the file was cut short, or is still being written",
              "try again when the writer has finished, or copy the file again", Status::TryLater) {}
};

/// Reads forward through bytes, never past their end.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes, std::size_t start = 0) : bytes_(bytes) { take(start); }

  std::size_t position() const { return position_; }
  std::size_t remaining() const { return bytes_.size() - position_; }

  std::string_view take(std::size_t size) {
    if (size > remaining()) throw CutShort();
    position_ += size;
    return bytes_.substr(position_ - size, size);
  }

  /// A little-endian number.
  template <class T>
  T read() {
    std::array<char, sizeof(T)> bytes{};
    take(sizeof(T)).copy(bytes.data(), sizeof(T));
    return std::bit_cast<T>(bytes);
  }

  /// Bytes that follow their length.
  template <class Length>
  std::string_view counted() {
    return take(read<Length>());
  }

  std::string_view line() {
    const auto text = take(bytes_.substr(position_).find('\n'));
    take(1);
    return text;
  }

 private:
  std::string_view bytes_;
  std::size_t position_ = 0;
};

}  // namespace kiln
