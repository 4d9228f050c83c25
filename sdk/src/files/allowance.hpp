#pragma once

#include <algorithm>
#include <cstdint>

#include <kiln/limits.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

/// The work and memory that one file may cost. A pickle can name one value many times, and each time makes a copy.
class Allowance {
 public:
  explicit Allowance(std::uint64_t file_bytes)
      : limit_(limits::expanded_bytes(file_bytes)),
        visits_left_(std::min((1U << 21U) + 32 * file_bytes, 2 * limits::pickle_instructions)) {}

  void visit(std::uint64_t values) {
    if (values > visits_left_) throw limits::exceeded("its values refer to each other endlessly");
    visits_left_ -= values;
  }

  /// False, at no cost, if there is not that much left.
  bool try_copy(std::uint64_t bytes) {
    const bool fits = bytes <= limit_ - copied_;
    copied_ += fits ? bytes : 0;
    return fits;
  }

  void copy(std::uint64_t bytes) {
    if (!try_copy(bytes)) throw limits::exceeded("its values take more than " + format_bytes(limit_));
  }

 private:
  std::uint64_t limit_;
  std::uint64_t copied_ = 0;
  std::uint64_t visits_left_;
};

}  // namespace kiln
