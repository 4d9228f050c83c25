#include "emit/name_table.hpp"

#include <kiln/onnx/arithmetic.hpp>

namespace kiln::onnx {
namespace {

/// A larger constant is an initializer, and is not copied.
constexpr std::size_t largest_inline_constant = std::size_t{64} * 1024;

}  // namespace

std::string NameTable::unique(const std::string& wanted) {
  auto name = wanted;
  while (!taken_.insert(name).second) name = wanted + "_" + std::to_string(++repeats_[wanted]);
  return name;
}

std::string NameTable::name_for(const Value& value) {
  if (!value.exists()) return "";
  const auto& facts = value.facts();
  if (!facts.name.empty()) return facts.name;
  if (facts.data && (!facts.data->weight.empty() || facts.data->bytes.size() > largest_inline_constant))
    return initializer_name(value);
  if (facts.scalar && (facts.type == Type::Half || facts.type == Type::BFloat16))
    return emit("Cast", {cast(value, Type::Float)}, {{"to", static_cast<std::int64_t>(facts.type)}}).facts().name;

  auto tensor = tensor_proto(value);
  auto& name = constant_names_[tensor.SerializeAsString()];
  if (!name.empty()) return name;
  auto& node = *constants_.add_node() = node_proto({"Constant"});
  node.add_output(name = unique("/constant"));
  auto& attribute = *node.add_attribute();
  attribute.set_name("value");
  attribute.set_type(proto::AttributeProto::TENSOR);
  *attribute.mutable_t() = std::move(tensor);
  return name;
}

std::string NameTable::initializer_name(const Value& value) {
  const Data& data = *value.facts().data;
  // A piece of a weight is cut anew for each use. Other constants may share their memory and differ in shape.
  const void* identity = data.weight.empty() ? static_cast<const void*>(&data) : data.bytes.data();
  auto& name = initializer_names_[{identity, data.weight}];
  if (name.empty()) initializers_.emplace_back(name = unique(data.weight.empty() ? "/constant" : data.weight), value);
  return name;
}

}  // namespace kiln::onnx
