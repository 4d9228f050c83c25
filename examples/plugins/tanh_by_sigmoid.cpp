// An ONNX lowering, for a runtime that has no Tanh.
#include <kiln/onnx.hpp>

namespace {

class TanhBySigmoid final : public kiln::onnx::Lowerings {
  void add_to(kiln::onnx::Table& table) const override {
    table.add("aten::tanh", [](const kiln::onnx::Call& call) {
      return kiln::onnx::emit("Sigmoid", {call.tensor("self") * 2}) * 2 - 1;
    });
  }
};

}  // namespace

KILN_ONNX_LOWERINGS(TanhBySigmoid, "tanh by sigmoid")
