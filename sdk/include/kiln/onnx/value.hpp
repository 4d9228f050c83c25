#pragma once

// The values of an ONNX graph, with the types and shapes that are known of them before the run.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kiln::onnx {

/// Says why a call has no ONNX form. The exporter adds the operator, its layer and its source line.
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

/// Tells whether a type is one of the four of floating point.
bool is_floating(Type type);
/// Gives the bytes that one element takes, or 0 for a number of ONNX that is not listed above.
std::size_t element_size(Type type);
/// Gives the name in PyTorch, such as "float32".
std::string_view name_of(Type type);
// These convert from and to the numbers of `at::ScalarType`, which is how a graph spells a `dtype`.
Type from_dtype(std::int64_t dtype);
std::int64_t to_dtype(Type type);

/// A fixed size, or a symbol. Dimensions with one symbol are equal in every run; with neither, nothing is known.
struct Dim {
  static constexpr const char* computed_prefix = "size#";

  std::optional<std::int64_t> size;
  std::string symbol;

  /// Tells whether it has a size or a symbol.
  bool is_known() const { return size || !symbol.empty(); }
  /// Tells whether its symbol is the exporter's own, and not the name of an input's axis.
  bool is_computed() const { return symbol.starts_with(computed_prefix); }
  bool operator==(const Dim&) const = default;
};

using Shape = std::vector<Dim>;
using Ints = std::vector<std::int64_t>;
using Number = std::variant<std::int64_t, double>;

/// Holds the elements of a constant or a weight, in row-major order. `floats_in` and `ints_in` read them.
struct Data {
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< It keeps the bytes alive.
  std::string weight;                 ///< It is the name in the model, if these are a weight.
  bool is_transposed = false;  ///< If so, they are a matrix in column-major order, as `stored_transposed` makes it.
};

class Value;
using Values = std::vector<Value>;

/// A tensor or a Python number in the graph, with what is known of it before the run.
class Value {
 public:
  /// Holds all that is known of a value.
  struct Facts {
    Type type = Type::Float;
    std::optional<Shape> shape;        ///< It is missing where not even the rank is known.
    std::string name;                  ///< It is empty for a constant.
    std::optional<Number> scalar;      ///< It is set for a constant with no dimensions.
    std::shared_ptr<const Data> data;  ///< It is set for any other constant, and for a weight.
    std::string symbol;                ///< It names the dimension whose size the value is, if any.
    bool is_number = false;            ///< A Python number takes the type of the tensor that it meets.
    bool is_sequence = false;          ///< Only the run knows such a list's length. The rest describes its items.
    bool is_complex = false;           ///< Its last dimension holds the real and the imaginary part.
  };

  /// Stands for an optional argument that was not given.
  Value() = default;
  /// Refers to what the facts name or hold, and adds no node.
  explicit Value(Facts facts) : facts_(std::make_shared<const Facts>(std::move(facts))) {}
  // These make Python numbers.
  Value(std::same_as<bool> auto flag) : Value(Type::Bool, std::int64_t{flag}) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T integer) : Value(Type::Int64, static_cast<std::int64_t>(integer)) {}
  Value(std::floating_point auto real) : Value(Type::Double, static_cast<double>(real)) {}

  /// Tells whether it was given. Most other members throw `Unsupported` if it was not.
  bool exists() const { return facts_ != nullptr; }
  /// Gives all that is known of it.
  const Facts& facts() const;
  /// Tells whether both are certain to hold the same elements.
  bool is(const Value& other) const;

  // These describe its elements, or those of its items if it is a sequence.
  Type type() const { return facts().type; }
  bool is_floating() const { return onnx::is_floating(type()); }
  // These throw if its rank is not known.
  const Shape& shape() const;
  std::int64_t rank() const { return std::ssize(shape()); }

  /// Counts an axis from the front, and throws if there is no such axis.
  std::int64_t axis(std::int64_t from_either_end) const;
  /// Gives the size of a dimension, if it is fixed.
  std::optional<std::int64_t> extent(std::int64_t axis) const { return shape()[this->axis(axis)].size; }
  /// Does the same for an operator that has no form otherwise, and so throws if the size is dynamic.
  std::int64_t fixed_extent(std::int64_t axis) const;

  /// Gives the size of a dimension as a number in the graph, which is a constant if it is fixed.
  Value size(std::int64_t axis) const;
  /// Gives the sizes of the dimensions from `first` up to `last`, both counted as in a Python slice.
  Values sizes(std::int64_t first = 0, std::optional<std::int64_t> last = std::nullopt) const;
  /// Gives the product of its sizes.
  Value numel() const;

  /// Gives the number in a constant that has no dimensions.
  std::optional<double> as_double() const;
  /// Does the same if that is an integer or a boolean.
  std::optional<std::int64_t> as_int() const;
  /// Tells whether it is such a constant, and holds exactly this number.
  bool is_constant(double number) const { return exists() && as_double() == number; }

 private:
  Value(Type type, Number number);

  std::shared_ptr<const Facts> facts_;
};

/// Makes a constant tensor with no dimensions.
Value scalar(Type type, Number number);
/// Makes a constant vector of int64.
Value ints(const Ints& items);
/// Makes a constant vector of float32.
Value floats(const std::vector<float>& items);

// These give the same value as a Python number and as a tensor, which differ in how types are promoted.
Value as_number(const Value& value);
Value as_tensor(const Value& value);
/// Marks the pairs in a last dimension as complex numbers or as real ones.
Value marked(const Value& pairs, bool is_complex);

}  // namespace kiln::onnx
