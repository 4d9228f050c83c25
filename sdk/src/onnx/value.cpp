#include <algorithm>
#include <array>

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/onnx/constants.hpp>
#include <kiln/onnx/shapes.hpp>

namespace kiln::onnx {
namespace {

struct Spelling {
  Type type;
  std::int64_t dtype;
  std::string_view name;
  std::size_t bytes;
};

constexpr std::array<Spelling, 10> spellings{{{Type::UInt8, 0, "uint8", 1},
                                              {Type::Int8, 1, "int8", 1},
                                              {Type::Int16, 2, "int16", 2},
                                              {Type::Int32, 3, "int32", 4},
                                              {Type::Int64, 4, "int64", 8},
                                              {Type::Half, 5, "float16", 2},
                                              {Type::Float, 6, "float32", 4},
                                              {Type::Double, 7, "float64", 8},
                                              {Type::Bool, 11, "bool", 1},
                                              {Type::BFloat16, 15, "bfloat16", 2}}};

const Spelling& spelling_of(Type type) {
  const auto* found = std::ranges::find(spellings, type, &Spelling::type);
  if (found == spellings.end()) throw Unsupported("it has an element type that the exporter lacks");
  return *found;
}

/// A number as a type holds it. The 16-bit types are rounded when the graph runs.
Number converted(Number number, Type type) {
  const auto real = std::visit([](auto held) { return static_cast<double>(held); }, number);
  if (is_floating(type)) return type == Type::Double ? real : static_cast<double>(static_cast<float>(real));
  if (type == Type::Bool) return std::int64_t{real != 0};
  const auto integer = std::visit([](auto held) { return static_cast<std::int64_t>(held); }, number);
  switch (type) {
    case Type::UInt8: return std::int64_t{static_cast<std::uint8_t>(integer)};
    case Type::Int8: return std::int64_t{static_cast<std::int8_t>(integer)};
    case Type::Int16: return std::int64_t{static_cast<std::int16_t>(integer)};
    case Type::Int32: return std::int64_t{static_cast<std::int32_t>(integer)};
    default: return integer;
  }
}

Value as_kind(const Value& value, bool is_number) {
  auto facts = value.facts();
  facts.is_number = is_number;
  return Value(facts);
}

}  // namespace

bool is_floating(Type type) {
  return type == Type::Float || type == Type::Double || type == Type::Half || type == Type::BFloat16;
}

std::size_t element_size(Type type) {
  const auto* found = std::ranges::find(spellings, type, &Spelling::type);
  return found == spellings.end() ? 0 : found->bytes;
}

std::string_view name_of(Type type) { return spelling_of(type).name; }

Type from_dtype(std::int64_t dtype) {
  const auto* found = std::ranges::find(spellings, dtype, &Spelling::dtype);
  if (found == spellings.end()) throw Unsupported("it has an element type that the exporter lacks");
  return found->type;
}

std::int64_t to_dtype(Type type) { return spelling_of(type).dtype; }

Value::Value(Type type, Number number) : Value({.type = type, .shape = Shape(), .scalar = number, .is_number = true}) {}

const Value::Facts& Value::facts() const {
  if (!facts_) throw Unsupported("an argument that it needs is None");
  return *facts_;
}

bool Value::is(const Value& other) const {
  if (facts_ == other.facts_) return true;
  if (!exists() || !other.exists() || type() != other.type()) return false;
  return facts_->name == other.facts_->name && facts_->scalar == other.facts_->scalar &&
         facts_->data == other.facts_->data && facts_->is_complex == other.facts_->is_complex;
}

const Shape& Value::shape() const {
  if (!facts().shape) throw Unsupported("the rank of one of its tensors is not known before the run");
  return *facts().shape;
}

std::int64_t Value::axis(std::int64_t from_either_end) const {
  if (from_either_end < -rank() || from_either_end >= rank()) {
    throw Unsupported("it names dimension " + std::to_string(from_either_end) + " of a tensor that has " +
                      std::to_string(rank()));
  }
  return from_either_end < 0 ? from_either_end + rank() : from_either_end;
}

std::int64_t Value::fixed_extent(std::int64_t axis) const {
  if (const auto fixed = extent(axis)) return *fixed;
  throw Unsupported("it needs a fixed size in dimension " + std::to_string(this->axis(axis)) + ", which is dynamic");
}

Value Value::size(std::int64_t axis) const {
  const auto& dim = shape()[this->axis(axis)];
  return dim.size ? Value(*dim.size) : Builder::current().size_of(*this, this->axis(axis));
}

Values Value::sizes(std::int64_t first, std::optional<std::int64_t> last) const {
  const auto from_front = [&](std::int64_t bound) { return bound < 0 ? bound + rank() : bound; };
  Values found;
  for (const auto each : counting(from_front(first), from_front(last.value_or(rank())))) found.push_back(size(each));
  return found;
}

Value Value::numel() const { return product(sizes()); }

std::optional<double> Value::as_double() const {
  if (!facts().scalar) return std::nullopt;
  return std::visit([](auto held) { return static_cast<double>(held); }, *facts().scalar);
}

std::optional<std::int64_t> Value::as_int() const {
  const auto* integer = facts().scalar ? std::get_if<std::int64_t>(&*facts().scalar) : nullptr;
  return integer ? std::optional(*integer) : std::nullopt;
}

Value scalar(Type type, Number number) {
  return Value({.type = type, .shape = Shape(), .scalar = converted(number, type)});
}

Value ints(const Ints& items) { return constant_from(Type::Int64, {std::ssize(items)}, items); }

Value floats(const std::vector<float>& items) { return constant_from(Type::Float, {std::ssize(items)}, items); }

Value as_number(const Value& value) { return as_kind(value, true); }

Value as_tensor(const Value& value) { return value.facts().is_number ? as_kind(value, false) : value; }

Value marked(const Value& pairs, bool is_complex) {
  auto facts = pairs.facts();
  facts.is_complex = is_complex;
  return Value(facts);
}

}  // namespace kiln::onnx
