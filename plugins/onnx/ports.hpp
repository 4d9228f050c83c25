#pragma once

// The inputs and outputs of an ONNX model: their names, their order and their dynamic axes.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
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

/// The names of dimensions, by input or output.
using DynamicAxes = std::map<std::string, std::map<std::int64_t, std::string>>;

/// Reads the option `dynamic_axes`, or throws.
DynamicAxes parse_dynamic_axes(const Literal::Table& table);

/// The leaves of a value that are not None, in the order of `map_leaves`.
IValues leaves_of(const IValue& value);

Ports input_ports(const Model& model, const Examples& examples);
Ports output_ports(const IValue& output, const c10::TypePtr& type, const Ports& inputs);

/// Gives ports the names of an option: by key if the names are all keys, and otherwise in order.
void rename(Ports& ports, const Names& names, const std::string& option);

/// The shape of each input in the file, and the examples that try its dynamic axes if the pipeline's do not.
struct InputShapes {
  std::vector<Shape> shapes;
  std::shared_ptr<const Examples> examples;
};
InputShapes input_shapes(const Ports& inputs, const Examples& examples, const std::optional<DynamicAxes>& chosen);

}  // namespace kiln::onnx
