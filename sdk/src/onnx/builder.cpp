#include <utility>

#include <kiln/onnx/builder.hpp>
#include <kiln/onnx/shapes.hpp>

namespace kiln::onnx {
namespace {

thread_local Builder* innermost = nullptr;

}  // namespace

Builder::Builder() : outer_(std::exchange(innermost, this)) {}

Builder::~Builder() { innermost = outer_; }

Builder& Builder::current() {
  if (!innermost) throw std::logic_error("ONNX operators can be added only while a lowering or a replacement is built");
  return *innermost;
}

Value emit(std::string name, Values inputs, Attributes attributes) {
  return emit_several(1, std::move(name), std::move(inputs), std::move(attributes)).front();
}

Values emit_several(std::size_t count, std::string name, Values inputs, Attributes attributes) {
  return Builder::current().add({std::move(name), std::move(inputs), std::move(attributes), count});
}

void require_opset(std::int64_t least, const std::string& what) {
  if (opset() < least) throw NeedsOpset(what, least);
}

bool decide(const Value& condition) {
  if (const auto truth = Builder::current().known(condition)) return *truth;
  throw Undecided{condition};  // NOLINT(hicpp-exception-baseclass): no handler of errors may take it for one
}

Value checked(const Value& value, const Value& condition, const std::string& message) {
  return Builder::current().checked(value, all_of(condition), message);
}

}  // namespace kiln::onnx
