#pragma once

// How an ONNX file computes with an encoded weight.

#include <cstdint>
#include <map>
#include <string>

#include <kiln/onnx/value.hpp>

namespace kiln::onnx {

/// A weight whose parts are constants of the graph. The file holds only those that its nodes read.
struct EncodedWeight {
  Ints shape;  ///< That of the weight, and not of any part.
  std::map<std::string, Value> parts;
};

/// A linear layer or a convolution that has such a weight.
struct EncodedLayer {
  Value input;
  EncodedWeight weight;
  std::int64_t output_axis = 0;  ///< The weight's axis of output channels: 0 in `nn.Linear`, 1 in GPT-2's `Conv1D`.
  Value bias;                    ///< It does not exist if the layer has none.
};

/// A `kiln::Encoding` derives from this too if an ONNX file is to hold its parts, and not the decoded values. The
/// exporter casts each result to the type that the model has there.
class Encoding {
 public:
  virtual ~Encoding() = default;

  /// Emits what `decode` computes. It serves every use that the functions below do not take.
  virtual Value emit_decoded(const EncodedWeight& weight) const = 0;

  /// Emits a whole linear layer, with its bias. A value that does not exist leaves the layer to `emit_decoded`.
  virtual Value emit_linear(const EncodedLayer& /*layer*/) const { return {}; }

  /// Emits the rows of a table at `indices`, which are known to be in range. It may decline in the same way.
  virtual Value emit_rows(const EncodedWeight& /*table*/, const Value& /*indices*/) const { return {}; }

  /// Emits the bias of a convolution that takes the decoded weight, for runtimes that want it in a matching form.
  virtual Value emit_bias(const EncodedLayer& convolution) const { return convolution.bias; }
};

}  // namespace kiln::onnx
