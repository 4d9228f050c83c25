#pragma once

// Keeping in memory only the weights that are in use. The rest lie in mapped files, whose pages are given back.

#include <cstdint>
#include <deque>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

namespace kiln {

/// A tensor that will be kept for long. Once the process holds much memory, it is moved to a nameless file in TMPDIR.
at::Tensor set_aside(const at::Tensor& tensor);

/// While it lives, this thread gives back the pages of each mapped tensor soon after an operator has read them.
class PageStream {
 public:
  PageStream();
  ~PageStream();
  PageStream(const PageStream&) = delete;
  PageStream& operator=(const PageStream&) = delete;

 private:
  void note(c10::ArrayRef<const c10::IValue> operands);

  PageStream* outer_;
  std::uint64_t callback_;
  std::deque<at::Tensor> recent_;
  std::size_t recent_bytes_ = 0;
};

}  // namespace kiln
