#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kiln::onnx {

/// Why a call has no ONNX form. The exporter adds the operator, its layer and its source line.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An element type, by its number in ONNX.
enum class Type : std::uint8_t {
  Float = 1,
  UInt8 = 2,
  Int8 = 3,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Half = 10,
  Double = 11,
  BFloat16 = 16,
};

bool is_floating(Type type);
/// The name in PyTorch, such as "float32".
std::string_view name_of(Type type);
/// To and from the numbers of `at::ScalarType`, which is how a graph spells a `dtype`.
Type from_dtype(std::int64_t dtype);
std::int64_t to_dtype(Type type);

/// A fixed size, or a symbol. Dimensions with one symbol are equal in every run; with neither, nothing is known.
struct Dim {
  static constexpr const char* computed_prefix = "size#";

  std::optional<std::int64_t> size;
  std::string symbol;

  bool is_known() const { return size || !symbol.empty(); }
  /// Whether its symbol is the exporter's own, and not the name of an input's axis.
  bool is_computed() const { return symbol.starts_with(computed_prefix); }
  bool operator==(const Dim&) const = default;
};

using Shape = std::vector<Dim>;
using Ints = std::vector<std::int64_t>;
using Number = std::variant<std::int64_t, double>;

/// The elements of a constant or a weight, in row-major order.
struct Data {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  std::string weight;  ///< Its name in the model, if it is a weight.
};

class Value;
using Values = std::vector<Value>;

/// A tensor or a Python number in the graph that is being built, with what is known of it before the run.
class Value {
 public:
  struct Facts {
    Type type = Type::Float;
    std::optional<Shape> shape;        ///< Missing where not even the rank is known.
    std::string name;                  ///< Empty for a constant.
    std::optional<Number> scalar;      ///< Set for a constant with no dimensions.
    std::shared_ptr<const Data> data;  ///< Set for any other constant, and for a weight.
    std::string symbol;                ///< The dimension whose size it is, if any.
    bool is_number = false;            ///< A Python number, which takes the type of the tensor that it meets.
    bool is_sequence = false;          ///< A list whose length only the run knows. The rest describes its items.
    bool is_complex = false;           ///< Its last dimension holds the real and the imaginary part.
  };

  /// An optional argument that was not given.
  Value() = default;
  explicit Value(Facts facts) : facts_(std::make_shared<const Facts>(std::move(facts))) {}
  Value(std::same_as<bool> auto flag) : Value(Type::Bool, std::int64_t{flag}) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T integer) : Value(Type::Int64, static_cast<std::int64_t>(integer)) {}
  Value(std::floating_point auto real) : Value(Type::Double, static_cast<double>(real)) {}

  bool exists() const { return facts_ != nullptr; }
  const Facts& facts() const;
  /// Whether both are certain to hold the same elements.
  bool is(const Value& other) const;

  Type type() const { return facts().type; }
  bool is_floating() const { return onnx::is_floating(type()); }
  const Shape& shape() const;
  std::int64_t rank() const { return std::ssize(shape()); }

  /// An axis counted from the front.
  std::int64_t axis(std::int64_t from_either_end) const;
  /// The size of a dimension, if it is fixed.
  std::optional<std::int64_t> extent(std::int64_t axis) const { return shape()[this->axis(axis)].size; }
  /// The same, for an operator that has no form otherwise.
  std::int64_t fixed_extent(std::int64_t axis) const;

  /// The size of a dimension as a number in the graph: a constant if it is fixed.
  Value size(std::int64_t axis) const;
  /// The sizes of the dimensions from `first` up to `last`, both counted as in a Python slice.
  Values sizes(std::int64_t first = 0, std::optional<std::int64_t> last = std::nullopt) const;
  Value numel() const;

  /// The value of a constant with no dimensions.
  std::optional<double> as_double() const;
  std::optional<std::int64_t> as_int() const;
  bool is_constant(double number) const { return exists() && as_double() == number; }

 private:
  Value(Type type, Number number);

  std::shared_ptr<const Facts> facts_;
};

/// A constant tensor with no dimensions.
Value scalar(Type type, Number number);
/// A constant vector of int64, or of float32.
Value ints(const Ints& items);
Value floats(const std::vector<float>& items);

/// The same value as a Python number, or as a tensor.
Value as_number(const Value& value);
Value as_tensor(const Value& value);
/// The same pairs in a last dimension, as complex numbers or as real ones.
Value marked(const Value& pairs, bool is_complex);

}  // namespace kiln::onnx
