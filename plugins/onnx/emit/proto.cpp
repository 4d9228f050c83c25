#include "emit/proto.hpp"

#include <algorithm>
#include <array>

#include <onnxruntime_cxx_api.h>

#include <kiln/support/overloaded.hpp>
#include <kiln/support/text.hpp>

namespace kiln::onnx {

proto::TypeProto type_proto(const Value::Facts& facts) {
  proto::TypeProto type;
  auto& tensor =
      *(facts.is_sequence ? type.mutable_sequence_type()->mutable_elem_type() : &type)->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(facts.type));
  if (!facts.shape) return type;
  auto& shape = *tensor.mutable_shape();
  for (const auto& dim : *facts.shape) {
    auto& added = *shape.add_dim();
    if (dim.size) added.set_dim_value(*dim.size);
    if (!dim.size && !dim.symbol.empty()) added.set_dim_param(dim.symbol);
  }
  return type;
}

Value::Facts facts_of(const proto::TypeProto& type) {
  const auto& tensor = (type.has_sequence_type() ? type.sequence_type().elem_type() : type).tensor_type();
  Value::Facts facts{.type = static_cast<Type>(tensor.elem_type()), .is_sequence = type.has_sequence_type()};
  if (!tensor.has_shape()) return facts;
  auto& shape = facts.shape.emplace();
  for (const auto& dim : tensor.shape().dim())
    shape.push_back(dim.has_dim_value() ? Dim{dim.dim_value()} : Dim{{}, dim.dim_param()});
  return facts;
}

proto::ValueInfoProto value_info(const std::string& name, const Value::Facts& facts) {
  proto::ValueInfoProto info;
  info.set_name(name);
  *info.mutable_type() = type_proto(facts);
  return info;
}

Value::Facts without_symbols(Value::Facts facts) {
  if (!facts.shape) return facts;
  for (auto& dim : *facts.shape) dim.symbol.clear();
  return facts;
}

proto::TensorProto tensor_header(const Value& constant) {
  proto::TensorProto tensor;
  tensor.set_data_type(static_cast<int>(constant.type()));
  for (const auto& dim : constant.shape()) tensor.add_dims(dim.size.value());
  return tensor;
}

proto::TensorProto tensor_proto(const Value& constant) {
  auto tensor = tensor_header(constant);
  if (constant.facts().data) {
    tensor.set_raw_data(constant.facts().data->bytes);
  } else if (constant.type() == Type::Float) {
    tensor.add_float_data(static_cast<float>(constant.as_double().value()));
  } else if (constant.type() == Type::Double) {
    tensor.add_double_data(constant.as_double().value());
  } else if (constant.type() == Type::Half) {
    tensor.add_int32_data(Ort::Float16_t(static_cast<float>(constant.as_double().value())).val);
  } else if (constant.type() == Type::BFloat16) {
    tensor.add_int32_data(Ort::BFloat16_t(static_cast<float>(constant.as_double().value())).val);
  } else if (constant.type() == Type::Int64) {
    tensor.add_int64_data(constant.as_int().value());
  } else {
    tensor.add_int32_data(static_cast<std::int32_t>(constant.as_int().value()));
  }
  return tensor;
}

proto::NodeProto node_proto(const std::string& name, const std::string& domain, const Attributes& attributes) {
  proto::NodeProto node;
  node.set_op_type(name);
  if (!domain.empty()) node.set_domain(domain);
  for (const auto& [key, value] : attributes) {
    auto& added = *node.add_attribute();
    added.set_name(key);
    added.set_type(std::visit(Overloaded{[&](std::int64_t integer) {
                                           added.set_i(integer);
                                           return proto::AttributeProto::INT;
                                         },
                                         [&](double real) {
                                           added.set_f(static_cast<float>(real));
                                           return proto::AttributeProto::FLOAT;
                                         },
                                         [&](const std::string& text) {
                                           added.set_s(text);
                                           return proto::AttributeProto::STRING;
                                         },
                                         [&](const Ints& integers) {
                                           added.mutable_ints()->Assign(integers.begin(), integers.end());
                                           return proto::AttributeProto::INTS;
                                         },
                                         [&](const std::vector<std::string>& texts) {
                                           added.mutable_strings()->Assign(texts.begin(), texts.end());
                                           return proto::AttributeProto::STRINGS;
                                         }},
                              value));
  }
  return node;
}

std::map<std::string, std::int64_t> count_operators(const proto::GraphProto& graph) {
  std::map<std::string, std::int64_t> counts;
  for (const auto& node : graph.node()) {
    ++counts[child_name(node.domain(), node.op_type())];
    for (const auto& attribute : node.attribute()) {
      for (const auto& [name, count] : count_operators(attribute.g())) counts[name] += count;
    }
  }
  return counts;
}

proto::ModelProto model_proto(std::int64_t opset) {
  // The first opset of each IR version from 5 on.
  constexpr std::array first_opsets{10, 11, 12, 15, 19, 21, 23, 24, 25};
  proto::ModelProto model;
  model.set_ir_version(4 + std::ranges::count_if(first_opsets, [&](int first) { return first <= opset; }));
  model.set_producer_name("torchkiln");
  model.add_opset_import()->set_version(opset);
  model.mutable_graph()->set_name("main");
  return model;
}

}  // namespace kiln::onnx
