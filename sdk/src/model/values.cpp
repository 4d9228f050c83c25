#include <format>

#include <ATen/ATen.h>

#include <kiln/model/values.hpp>
#include <kiln/support/error.hpp>

namespace kiln {
namespace {

using c10::TypeKind;

/// Floats stay in float64 here, so that no digit is lost before the final type is known.
at::Tensor exact_tensor(const Literal& literal, const std::string& name) {
  if (const auto* flag = literal.as<bool>()) return at::scalar_tensor(*flag, at::kBool);
  if (const auto* integer = literal.as<std::int64_t>()) return at::scalar_tensor(*integer, at::kLong);
  if (const auto* real = literal.as<double>()) return at::scalar_tensor(*real, at::kDouble);
  const auto* list = literal.as<Literal::List>();
  if (!list) throw Error(std::format("`{}` is a tensor, and cannot hold {}", name, to_string(literal)));
  std::vector<at::Tensor> rows;
  for (const auto& item : *list) {
    rows.push_back(exact_tensor(item, name));
    if (rows.back().sizes() != rows.front().sizes())
      throw Error(std::format("the rows of `{}` differ in length", name));
  }
  return rows.empty() ? at::empty({0}, at::kDouble) : at::stack(rows);
}

std::optional<c10::IValue> typed_scalar(const Literal& literal, TypeKind kind) {
  const auto is = [&](TypeKind wanted) { return kind == wanted || kind == TypeKind::AnyType; };
  if (const auto* flag = literal.as<bool>(); flag && is(TypeKind::BoolType)) return *flag;
  if (const auto* integer = literal.as<std::int64_t>()) {
    if (is(TypeKind::IntType) || is(TypeKind::NumberType)) return *integer;
    if (is(TypeKind::FloatType)) return static_cast<double>(*integer);
  }
  if (const auto* real = literal.as<double>(); real && (is(TypeKind::FloatType) || is(TypeKind::NumberType)))
    return *real;
  if (const auto* text = literal.as<std::string>()) {
    if (is(TypeKind::StringType)) return *text;
    if (is(TypeKind::DeviceObjType)) return c10::Device(*text);
  }
  return std::nullopt;
}

}  // namespace

c10::TypePtr unwrap_optional(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

at::Tensor literal_tensor(const Literal& literal, std::optional<at::ScalarType> dtype, const std::string& name) {
  const auto exact = exact_tensor(literal, name);
  return exact.to(dtype.value_or(exact.is_floating_point() ? at::kFloat : exact.scalar_type()));
}

c10::IValue typed_value(const Literal& literal, const c10::TypePtr& type, const std::string& name) {
  const auto wanted = unwrap_optional(type);
  const auto kind = wanted->kind();
  if (kind == TypeKind::TensorType) return literal_tensor(literal, std::nullopt, name);
  if (auto scalar = typed_scalar(literal, kind)) return std::move(*scalar);

  const auto* items = literal.as<Literal::List>();
  if (items && kind == TypeKind::ListType) {
    c10::impl::GenericList list(wanted->containedType(0));
    for (const auto& item : *items) list.push_back(typed_value(item, list.elementType(), name));
    return list;
  }
  if (items && kind == TypeKind::TupleType && items->size() == wanted->containedTypeSize()) {
    std::vector<c10::IValue> members;
    for (const auto& item : *items) members.push_back(typed_value(item, wanted->containedType(members.size()), name));
    return c10::ivalue::Tuple::createNamed(std::move(members), wanted->expect<c10::TupleType>());
  }
  if (const auto* table = literal.as<Literal::Table>(); table && kind == TypeKind::DictType) {
    c10::impl::GenericDict dict(wanted->containedType(0), wanted->containedType(1));
    for (const auto& [key, item] : *table) {
      dict.insert(typed_value({key}, dict.keyType(), name), typed_value(item, dict.valueType(), name));
    }
    return dict;
  }
  throw Error(std::format("`{}` takes {} where it is given {}", name, type->annotation_str(), to_string(literal)));
}

c10::IValue fixed_value(const c10::Argument& argument, const EntryPoint& entry) {
  if (const auto* fixed = find(entry.fixed_arguments, argument.name()))
    return typed_value(*fixed, argument.type(), argument.name());
  if (const auto& value = argument.default_value()) return *value;
  if (argument.type()->cast<c10::OptionalType>()) return {};
  throw Error(std::format("no input gives the argument `{}: {}` of `{}`", argument.name(),
                          argument.type()->annotation_str(), child_name(entry.layer, entry.method)),
              "describe it in an [[input]], or fix it with `predict_params` of `trace`");
}

c10::IValue map_tensors(const c10::IValue& value, const TensorMap& function) {
  if (value.isTensor()) return value.toTensor().defined() ? function(value.toTensor()) : value;
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const auto& item : value.toListRef()) list.push_back(map_tensors(item, function));
    return list;
  }
  if (value.isTuple()) {
    std::vector<c10::IValue> items;
    for (const auto& item : value.toTupleRef().elements()) items.push_back(map_tensors(item, function));
    const auto type = value.toTupleRef().type();
    return type->name() ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                        : c10::ivalue::Tuple::create(std::move(items));
  }
  if (value.isGenericDict()) {
    const auto source = value.toGenericDict();
    c10::impl::GenericDict dict(source.keyType(), source.valueType());
    for (const auto& entry : source) dict.insert(entry.key(), map_tensors(entry.value(), function));
    return dict;
  }
  if (!value.isObject() || value.isCustomClass()) return value;
  const auto object = value.toObjectRef().copy();
  for (std::size_t slot = 0; slot < object->slots().size(); ++slot) {
    object->setSlot(slot, map_tensors(object->getSlot(slot), function));
  }
  return object;
}

Names input_dtypes() {
  return {"float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool", "complex64"};
}

}  // namespace kiln
