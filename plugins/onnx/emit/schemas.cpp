#include "emit/schemas.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include <kiln/onnx/shapes.hpp>

#include "emit/proto.hpp"
#include "emit/session.hpp"

namespace kiln::onnx {
namespace {

constexpr std::int64_t first_full_opset = 13;
constexpr std::int64_t last_opset = 25;

/// Many operators changed their meaning on the way to opset 13. These mean the same from their first version on.
bool is_stable(const std::string& name) {
  static const std::set<std::string_view> stable{"Abs",
                                                 "Add",
                                                 "AveragePool",
                                                 "BatchNormalization",
                                                 "Cast",
                                                 "Clip",
                                                 "Concat",
                                                 "Conv",
                                                 "ConvTranspose",
                                                 "Div",
                                                 "Elu",
                                                 "Erf",
                                                 "Exp",
                                                 "Expand",
                                                 "Flatten",
                                                 "Gather",
                                                 "GatherElements",
                                                 "Gemm",
                                                 "GlobalAveragePool",
                                                 "HardSigmoid",
                                                 "Identity",
                                                 "InstanceNormalization",
                                                 "IsNaN",
                                                 "LeakyRelu",
                                                 "Less",
                                                 "Log",
                                                 "LogSoftmax",
                                                 "MatMul",
                                                 "MaxPool",
                                                 "Mul",
                                                 "Neg",
                                                 "Not",
                                                 "Pow",
                                                 "ReduceMean",
                                                 "ReduceSum",
                                                 "Relu",
                                                 "Reshape",
                                                 "Shape",
                                                 "Sigmoid",
                                                 "Softmax",
                                                 "Sqrt",
                                                 "Squeeze",
                                                 "Sub",
                                                 "Tanh",
                                                 "Transpose",
                                                 "Unsqueeze",
                                                 "Where",
                                                 "Equal",
                                                 "And",
                                                 "Or"};
  return stable.contains(name);
}

const proto::OpSchema* schema_of(const Operation& operation, std::int64_t opset) {
  return proto::OpSchemaRegistry::Schema(operation.name, static_cast<int>(opset));
}

/// The node, with its inputs and outputs named by their positions.
proto::NodeProto standalone(const Operation& operation) {
  auto node = node_proto(operation.name, operation.domain, operation.attributes);
  for (const auto& input : operation.inputs)
    node.add_input(input.exists() ? "in" + std::to_string(node.input_size()) : "");
  for (std::size_t i = 0; i < operation.output_count; ++i) node.add_output("out" + std::to_string(i));
  return node;
}

/// Why the opset does not have the operation, if it does not.
std::optional<std::string> objection(const Operation& operation, std::int64_t opset) {
  const auto* schema = schema_of(operation, opset);
  if (!schema || (opset < first_full_opset && !is_stable(operation.name))) return "ONNX has no such operator";
  try {
    schema->Verify(standalone(operation));
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

/// The positions of the inputs or outputs that must have one type. The last parameter may repeat.
std::vector<std::size_t> bound_to(const std::string& type, const std::vector<proto::OpSchema::FormalParameter>& formals,
                                  std::size_t count) {
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < count; ++i) {
    if (formals[std::min(i, formals.size() - 1)].GetTypeStr() == type) positions.push_back(i);
  }
  return positions;
}

/// The types that hold every value of a type, nearest first. Only float32 for float64, and float64 for int64, round.
std::vector<Type> stand_ins(Type type) {
  using enum Type;
  if (is_floating(type)) return {Float};
  if (type == Int64) return {Double};
  if (type == Int32) return {Int64, Double};
  return {Int32, Int64, Float};
}

/// The runtime is asked, by loading a model of that one node, so that no table of its kernels can go stale.
bool has_kernel(const Operation& operation, const Detour& detour, std::int64_t opset) {
  auto model = model_proto(opset);
  auto& graph = *model.mutable_graph();
  const auto& node = *graph.add_node() = standalone(operation);
  auto key = operation.name + std::to_string(opset);
  for (std::size_t i = 0; i < operation.inputs.size(); ++i) {
    if (!operation.inputs[i].exists()) continue;
    const auto type = std::ranges::count(detour.inputs, i) > 0 ? detour.to : operation.inputs[i].type();
    *graph.add_input() = value_info(node.input(static_cast<int>(i)), {.type = type});
    key += name_of(type);
  }
  for (const auto& output : node.output()) graph.add_output()->set_name(output);
  static std::map<std::string, bool> answers;
  if (!answers.contains(key)) answers[key] = runtime_accepts(model.SerializeAsString());
  return answers[key];
}

}  // namespace

void check_against_opset(const Operation& operation, std::int64_t opset) {
  const auto cause = objection(operation, opset);
  if (!cause) return;
  for (const auto later : counting(opset + 1, last_opset + 1)) {
    if (!objection(operation, later)) throw NeedsOpset("ONNX's `" + operation.name + "`", later);
  }
  throw Unsupported("its lowering makes an invalid `" + operation.name + "`: " + *cause);
}

std::vector<Value::Facts> infer_results(const Operation& operation, std::int64_t opset) {
  constexpr std::size_t longest_shape_bytes = 512;
  auto node = standalone(operation);
  std::deque<proto::TypeProto> types;
  std::deque<proto::TensorProto> constants;
  std::unordered_map<std::string, proto::TypeProto*> type_of;
  std::unordered_map<std::string, const proto::TensorProto*> constant_of;
  for (int i = 0; i < node.input_size(); ++i) {
    if (!operation.inputs[i].exists()) continue;
    const auto& facts = operation.inputs[i].facts();
    type_of[node.input(i)] = &types.emplace_back(type_proto(facts));
    if (facts.type == Type::Int64 && (facts.scalar || (facts.data && facts.data->bytes.size() <= longest_shape_bytes)))
      constant_of[node.input(i)] = &constants.emplace_back(tensor_proto(operation.inputs[i]));
  }
  const proto::ShapeInferenceOptions options;
  proto::shape_inference::InferenceContextImpl context(node, type_of, constant_of, {}, options);
  try {
    const auto& schema = *schema_of(operation, opset);
    schema.GetTypeAndShapeInferenceFunction()(context);
    schema.CheckInputOutputType(context);
  } catch (const std::exception& error) {
    throw Unsupported("its operands do not suit ONNX's `" + operation.name + "`: " + error.what());
  }
  std::vector<Value::Facts> results;
  for (std::size_t i = 0; i < operation.output_count; ++i) results.push_back(facts_of(*context.getOutputType(i)));
  return results;
}

std::optional<Detour> find_detour(const Operation& operation, std::int64_t opset) {
  static const std::set<std::string_view> for_any_type{"Cast",    "Concat",    "Gather", "Identity", "Reshape",
                                                       "Squeeze", "Unsqueeze", "Shape",  "Slice",    "Transpose"};
  const std::size_t data = operation.name == "Where" ? 1 : 0;
  if (operation.inputs.empty() || operation.inputs[data].facts().is_sequence || operation.name.starts_with("Sequence"))
    return std::nullopt;
  const auto type = operation.inputs[data].type();
  if (type == Type::Float || for_any_type.contains(operation.name)) return std::nullopt;

  const auto& schema = *schema_of(operation, opset);
  const auto& bound = schema.inputs()[data].GetTypeStr();
  Detour detour{type, type, bound_to(bound, schema.inputs(), operation.inputs.size()),
                bound_to(bound, schema.outputs(), operation.output_count)};
  // These give their operands a type each, but have kernels only for like ones.
  if (operation.name == "Pow" || operation.name == "BatchNormalization") {
    detour.inputs.clear();
    for (std::size_t i = 0; i < operation.inputs.size(); ++i) detour.inputs.push_back(i);
  }
  if (has_kernel(operation, detour, opset)) return std::nullopt;
  for (const auto other : stand_ins(type)) {
    detour.to = other;
    if (has_kernel(operation, detour, opset)) return detour;
  }
  throw Unsupported("ONNX Runtime has no `" + operation.name + "` for " + std::string(name_of(type)));
}

}  // namespace kiln::onnx
