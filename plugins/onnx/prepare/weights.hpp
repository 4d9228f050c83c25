#pragma once

#include <map>
#include <optional>
#include <string>

#include <kiln/graph/kernels.hpp>
#include <kiln/onnx/encoding.hpp>

#include "prepare/aliases.hpp"

namespace kiln::onnx {

/// The model's weights and other attributes, as the graph reads them. Tied weights share one initializer.
class Weights {
 public:
  Weights(const Model& model, Aliases& aliases) : model_(model), aliases_(aliases) {}

  /// An attribute by its dotted name. A layer is None.
  IValue& attribute(const std::string& name);

  /// A weight whose encoding has a form in ONNX.
  struct InEncoding {
    const Encoding* encoding = nullptr;
    EncodedWeight weight;
  };
  /// Null if the name is of no such weight.
  const InEncoding* encoded(const std::string& name);

 private:
  struct Stored {
    IValue tensor;
    std::optional<InEncoding> encoded;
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
