#include <bit>
#include <cmath>
#include <cstring>
#include <format>
#include <functional>

#include <kiln/onnx/constants.hpp>
#include <kiln/onnx/graph.hpp>

namespace kiln::onnx {
namespace {

float from_half(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1f;
  const auto fraction = static_cast<float>(bits & 0x3ff);
  const float sign = (bits & 0x8000) != 0 ? -1 : 1;
  if (exponent == 0) return sign * std::ldexp(fraction, -24);
  if (exponent == 0x1f) return fraction == 0 ? sign * INFINITY : NAN;
  return sign * std::ldexp(1024 + fraction, exponent - 25);
}

float from_bfloat16(std::uint16_t bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }

template <class T, class Stored, class Decode = std::identity>
std::vector<T> decoded(const Value& constant, Decode decode = {}) {
  const Data& data = *constant.facts().data;
  std::vector<T> elements(data.bytes.size() / sizeof(Stored));
  const std::size_t rows = data.is_transposed ? constant.fixed_extent(0) : 1;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    Stored stored{};
    std::memcpy(&stored, data.bytes.data() + i * sizeof stored, sizeof stored);
    const auto place = data.is_transposed ? i % rows * (elements.size() / rows) + i / rows : i;
    elements[place] = static_cast<T>(decode(stored));  // NOLINT(bugprone-signed-char-misuse): int8 is a number
  }
  return elements;
}

template <class T>
std::vector<T> elements_in(const Value& constant) {
  const auto& facts = constant.facts();
  if (facts.scalar) return {std::visit([](auto number) { return static_cast<T>(number); }, *facts.scalar)};
  if (!facts.data) throw Unsupported(std::format("`{}` is no constant, so only the run has its elements", facts.name));
  switch (facts.type) {
    case Type::Bool:
    case Type::UInt8: return decoded<T, std::uint8_t>(constant);
    case Type::Int8: return decoded<T, std::int8_t>(constant);
    case Type::Int16: return decoded<T, std::int16_t>(constant);
    case Type::Int32: return decoded<T, std::int32_t>(constant);
    case Type::Int64: return decoded<T, std::int64_t>(constant);
    case Type::Half: return decoded<T, std::uint16_t>(constant, from_half);
    case Type::BFloat16: return decoded<T, std::uint16_t>(constant, from_bfloat16);
    case Type::Float: return decoded<T, float>(constant);
    case Type::Double: return decoded<T, double>(constant);
  }
  throw Unsupported("it has an element type that the exporter lacks");
}

}  // namespace

std::vector<float> floats_in(const Value& constant) { return elements_in<float>(constant); }

Ints ints_in(const Value& constant) {
  if (constant.is_floating()) throw Unsupported("it reads integers from a value of " + describe(constant));
  return elements_in<std::int64_t>(constant);
}

Value constant_from(Type type, const Ints& sizes, Data data) {
  Shape shape;
  auto needed = element_size(type);
  for (const auto size : sizes) {
    if (size < 0) throw Unsupported(std::format("a constant cannot have the size {}", size));
    shape.push_back({size});
    needed *= size;
  }
  const auto given = data.bytes.size();
  Value constant({.type = type, .shape = std::move(shape), .data = std::make_shared<Data>(std::move(data))});
  if (given != needed)
    throw Unsupported(std::format("a constant of {} takes {} bytes, not {}", describe(constant), needed, given));
  return constant;
}

Value stored_transposed(const Value& matrix) {
  if (!matrix.facts().data || matrix.rank() != 2) throw Unsupported("only a constant matrix can be stored transposed");
  auto data = *matrix.facts().data;
  data.is_transposed = !data.is_transposed;
  return constant_from(matrix.type(), {matrix.fixed_extent(1), matrix.fixed_extent(0)}, std::move(data));
}

}  // namespace kiln::onnx
