#pragma once

// The inputs and outputs of an ONNX model: their names and their order.

#include <string>
#include <vector>

#include <kiln/kiln.hpp>

#include "prepare/terms.hpp"

namespace kiln::onnx {

/// A tensor or number among the arguments or the results.
struct Port {
  std::string path;  ///< Such as "batch.ids" or "output.0".
  std::string key;   ///< Its own key in a dictionary or a named tuple, if it has one.
  std::string name;  ///< In the file.
  IValue example;
  std::size_t position = 0;  ///< Among all leaves that are not None.
};
using Ports = std::vector<Port>;

/// The leaves of a value that are not None, in the order of `map_leaves`.
IValues leaves_of(const IValue& value);

Ports input_ports(const Model& model, const Examples& examples);
Ports output_ports(const IValue& output, const c10::TypePtr& type, const Ports& inputs);

/// Gives ports the names of an option: by key if the names are all keys, and otherwise in order.
void rename(Ports& ports, const Names& names, const std::string& option);

}  // namespace kiln::onnx
