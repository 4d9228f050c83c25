// A lowering that is wrong on purpose, and a stage that reads the ONNX model.
#include <kiln/kiln.hpp>
#include <kiln/onnx.hpp>
#include <kiln/onnx/exported.hpp>

namespace {

class WrongTanh final : public kiln::onnx::Lowerings {
 public:
  void add_to(kiln::onnx::Table& table) const override {
    table.add("aten::tanh",
              [](const kiln::onnx::Call& call) { return kiln::onnx::emit("Softsign", {call.tensor("self")}); });
  }
};

class ReadOnnx final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override { stage.summary("Report on the ONNX model.").needs("onnx"); }

  void run(kiln::Context& context) override {
    const auto& exported = **context.find(kiln::onnx::exported_model);
    context.metric("convolutions", {exported.operators().at("Conv")});
    context.metric("input", {exported.input_names().front()});
    context.add_check({"stored weights", [model = context.model()](const kiln::Artifact& artifact) {
                         if (artifact.weights().empty()) throw kiln::Error("there are none");
                         for (const auto& [name, tensor] : artifact.weights()) {
                           if (!kiln::same_bits(tensor, model.weight(name).value)) throw kiln::Error(name + " differs");
                         }
                       }});
  }
};

}  // namespace

KILN_ONNX_LOWERINGS(WrongTanh, "wrong tanh")
KILN_PLUGIN(ReadOnnx, "read-onnx")
