#pragma once

// Values and operations as the ONNX library's protobuf classes.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include <kiln/onnx/builder.hpp>

namespace kiln::onnx {

namespace proto = ::onnx;

proto::TypeProto type_proto(const Value::Facts& facts);
Value::Facts facts_of(const proto::TypeProto& type);
proto::ValueInfoProto value_info(const std::string& name, const Value::Facts& facts);

/// The type and sizes of a constant, without its elements.
proto::TensorProto tensor_header(const Value& constant);
/// A scalar must not be of a 16-bit type.
proto::TensorProto tensor_proto(const Value& constant);

/// The operator and its attributes, with no inputs or outputs yet.
proto::NodeProto node_proto(const Operation& operation);
void add_subgraph(proto::NodeProto& node, const std::string& attribute, proto::GraphProto graph);

/// The nodes of each operator, in subgraphs too.
std::map<std::string, std::int64_t> count_operators(const proto::GraphProto& graph);

/// An empty model of the oldest IR version that has the opset.
proto::ModelProto model_proto(std::int64_t opset);

}  // namespace kiln::onnx
