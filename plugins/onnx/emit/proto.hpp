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
/// A value that one branch lacks is empty there, whatever its symbols say. A runtime must not plan memory by them.
Value::Facts without_symbols(Value::Facts facts);

/// The type and sizes of a constant, without its elements.
proto::TensorProto tensor_header(const Value& constant);
/// The same with its elements, which must not be stored transposed.
proto::TensorProto tensor_proto(const Value& constant);

/// The operator and its attributes, with no inputs or outputs yet.
proto::NodeProto node_proto(const std::string& name, const std::string& domain, const Attributes& attributes);

/// The nodes of each operator, in subgraphs too.
std::map<std::string, std::int64_t> count_operators(const proto::GraphProto& graph);

/// An empty model of the oldest IR version that has the opset.
proto::ModelProto model_proto(std::int64_t opset);

}  // namespace kiln::onnx
