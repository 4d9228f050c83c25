#pragma once

// Changes to a graph that can be made only once every use of a value is known.

#include <map>
#include <set>
#include <string>

#include "emit/proto.hpp"

namespace kiln::onnx {

/// Replaces a quick gate by its exact form, unless it only scales values that a layer then sums or normalises.
void choose_gates(proto::GraphProto& graph, const std::map<std::string, std::string>& exact_forms);

/// Of these initializers, finds those that the graph transposes, and changes it to expect them stored that way.
/// Quantizers and other tools see a weight only where it is itself the operand of its product.
std::set<std::string> absorb_transposes(proto::GraphProto& graph, const std::set<std::string>& matrices);

}  // namespace kiln::onnx
