#include <algorithm>
#include <fstream>

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <unistd.h>

#include <kiln/support/streaming.hpp>
#include <kiln/support/tensors.hpp>

#include "support/scratch_copy.hpp"

namespace kiln {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

thread_local PageStream* current_stream = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// Memory that LibTorch has allocated itself can be resized.
bool is_large_and_mapped(const at::Tensor& tensor) {
  return tensor.defined() && tensor.has_storage() && !tensor.storage().resizable() &&
         tensor.storage().nbytes() >= mebibyte / 8;
}

/// The resident bytes that no file backs.
std::size_t own_memory() {
  std::size_t all = 0;
  std::size_t resident = 0;
  std::size_t of_files = 0;
  std::ifstream("/proc/self/statm") >> all >> resident >> of_files;
  return (resident - of_files) * ::getpagesize();
}

}  // namespace

at::Tensor set_aside(const at::Tensor& tensor) {
  const bool is_movable = tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided &&
                          !tensor.is_quantized() && tensor.is_non_overlapping_and_dense() &&
                          tensor.storage().resizable();
  if (!is_movable || tensor.nbytes() < mebibyte / 2 || own_memory() < 128 * mebibyte) return tensor;
  const auto copy = scratch_copy({static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()});
  if (!copy) return tensor;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): tensors have no read-only form; the pages are private.
  auto* data = const_cast<char*>(copy->view.data());
  return at::from_blob(data, tensor.sizes(), tensor.strides(), [owner = copy->owner](void*) {}, tensor.scalar_type());
}

PageStream::PageStream() : outer_(std::exchange(current_stream, this)) {
  const auto on_operator = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (current_stream) current_stream->note(call.inputs());
    return nullptr;
  };
  callback_ = at::addThreadLocalCallback(
      at::RecordFunctionCallback(on_operator).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
}

PageStream::~PageStream() {
  at::removeCallback(callback_);
  current_stream = outer_;
  for (const auto& tensor : recent_) release_pages(tensor);
}

void PageStream::note(c10::ArrayRef<const c10::IValue> operands) {
  // Enough that a recurrent layer keeps its few matrices from step to step.
  constexpr std::size_t kept_bytes = 16 * mebibyte;
  for (const auto& operand : operands) {
    if (!operand.isTensor() || !is_large_and_mapped(operand.toTensor())) continue;
    const at::Tensor& tensor = operand.toTensor();
    if (std::ranges::any_of(recent_, [&](const at::Tensor& known) { return known.is_alias_of(tensor); })) continue;
    recent_bytes_ += recent_.emplace_back(tensor).storage().nbytes();
    for (; recent_bytes_ > kept_bytes && recent_.size() > 1; recent_.pop_front()) {
      recent_bytes_ -= recent_.front().storage().nbytes();
      release_pages(recent_.front());
    }
  }
}

}  // namespace kiln
