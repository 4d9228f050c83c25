#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "ports.hpp"

namespace kiln::onnx {

/// The names of dimensions, by input or output.
using DynamicAxes = std::map<std::string, std::map<std::int64_t, std::string>>;

/// Reads the option `dynamic_axes`, or throws.
DynamicAxes parse_dynamic_axes(const Literal::Table& table);

/// The shape of each input in the file, and the examples that try its dynamic axes if the pipeline's do not.
struct InputShapes {
  std::vector<Shape> shapes;
  std::shared_ptr<const Examples> examples;
};
InputShapes input_shapes(const Ports& inputs, const Examples& examples, const std::optional<DynamicAxes>& chosen);

}  // namespace kiln::onnx
