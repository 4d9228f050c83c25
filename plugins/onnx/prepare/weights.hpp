#pragma once

#include <map>
#include <optional>
#include <string>

#include <kiln/graph/kernels.hpp>
#include <kiln/onnx/call.hpp>

#include "prepare/aliases.hpp"

namespace kiln::onnx {

/// The model's weights and other attributes, as the graph reads them. Tied weights share one initializer.
class Weights {
 public:
  Weights(const Model& model, Aliases& aliases) : model_(model), aliases_(aliases) {}

  /// An attribute by its dotted name. A layer is None.
  IValue& attribute(const std::string& name);

  /// The integer form of the matrix that a node multiplies by or looks rows up in, if it is quantized.
  struct IntegerKernel {
    graph::KernelCall call;
    Value values;
    Value scales;
    Value zero_points;
  };
  std::optional<IntegerKernel> integer_kernel(graph::Node* node);

 private:
  struct Stored {
    IValue tensor;
    Values quantized;  ///< Values, scales and zero points.
  };

  const Stored& stored(const Weight& weight);

  const Model& model_;
  Aliases& aliases_;
  std::map<std::string, IValue> attributes_;
  std::map<std::string, Stored> stored_;
};

/// A value of LibTorch's as the exporter holds it: tensors as constants, and every device as the CPU.
IValue imported(const IValue& value);

}  // namespace kiln::onnx
