#pragma once

// What the ONNX standard and ONNX Runtime say of one standard operator.

#include <cstdint>
#include <optional>
#include <vector>

#include <kiln/onnx/builder.hpp>

namespace kiln::onnx {

/// Refuses an operation that the opset lacks, naming the opset that has it.
void check_against_opset(const Operation& operation, std::int64_t opset);

std::vector<Value::Facts> infer_results(const Operation& operation, std::int64_t opset);

/// A type to compute in for want of a kernel, and which inputs and outputs take it.
struct Detour {
  Type from = Type::Float;
  Type to = Type::Float;
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
};

/// Nothing if ONNX Runtime runs the operation as it is.
std::optional<Detour> find_detour(const Operation& operation, std::int64_t opset);

}  // namespace kiln::onnx
