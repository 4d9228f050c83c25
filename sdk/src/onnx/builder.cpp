#include <utility>

#include <kiln/onnx/builder.hpp>

namespace kiln::onnx {
namespace {

thread_local Builder* innermost = nullptr;

}  // namespace

Builder::Builder() : outer_(std::exchange(innermost, this)) {}

Builder::~Builder() { innermost = outer_; }

Builder& Builder::current() {
  if (!innermost) throw std::logic_error("ONNX operators can be added only while a lowering runs");
  return *innermost;
}

Value emit(std::string name, Values inputs, Attributes attributes) {
  return emit_several(1, std::move(name), std::move(inputs), std::move(attributes)).front();
}

Values emit_several(std::size_t count, std::string name, Values inputs, Attributes attributes) {
  return Builder::current().add({std::move(name), std::move(inputs), std::move(attributes), count});
}

void require_opset(std::int64_t least, const std::string& what) {
  if (opset() < least) throw Unsupported(what + " needs opset " + std::to_string(least));
}

}  // namespace kiln::onnx
