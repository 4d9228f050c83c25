// What the ONNX exporter needs to know of quantized models.
#include <kiln/kiln.hpp>
#include <kiln/onnx.hpp>

#include "encodings/quantization.hpp"
#include "libtorch/converted.hpp"

namespace kiln::quantize {
namespace {

class QuantizedLowerings final : public onnx::Lowerings {
 public:
  void add_to(onnx::Table& table) const override {
    table.add("kiln::requantize", [](const onnx::Call& call) {
      return emit_requantized(call.tensor("self"),
                              {call.constant<double>("scale"), call.integer("zero_point"), call.flag("is_signed")});
    });
  }

  void prepare(Model& model) const override { unconvert(model, Activations::Rounded); }

  bool remove_rounding(Model& model) const override { return unconvert(model, Activations::Exact); }
};

}  // namespace

KILN_ONNX_LOWERINGS(QuantizedLowerings, "static int8")

}  // namespace kiln::quantize
