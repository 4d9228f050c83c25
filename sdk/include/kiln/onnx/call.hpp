#pragma once

// Lowerings, which translate PyTorch's operators to ONNX, and the calls that they are given.

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <kiln/onnx/value.hpp>

namespace kiln {
class Model;
}

namespace kiln::onnx {

/// An argument or a result of an operator. None is a value that does not exist, and several results are a list.
using Argument = std::variant<Value, Values, std::string>;

/// One use of an operator, with its arguments named as in its schema.
class Call {
 public:
  /// Holds what the exporter knows of the place where the call stands.
  struct Site {
    std::vector<bool> is_used;                              ///< It has an entry for each result.
    std::function<std::optional<Value::Facts>()> observed;  ///< It serves `Call::observed`.
    std::function<void(const std::string&)> warn;
  };

  Call(std::vector<std::pair<std::string, Argument>> arguments, Site site)
      : arguments_(std::move(arguments)), site_(std::move(site)) {}

  /// Tells whether this overload has the argument, and it is not None.
  bool has(std::string_view name) const;
  /// Tells whether the argument is a list of fixed length.
  bool has_list(std::string_view name) const;
  /// Tells whether the argument is a string.
  bool has_text(std::string_view name) const;

  /// Gives a tensor or a number, and throws if the argument is neither.
  Value tensor(std::string_view name) const;
  /// Does the same, but gives `otherwise` if the argument is absent or None.
  Value tensor_or(std::string_view name, const Value& otherwise = {}) const;
  /// Takes it by position, for operators that share a lowering but not their arguments' names.
  Value operand(std::size_t position) const { return tensor(name_at(position)); }
  /// Gives the name of the argument at a position.
  const std::string& name_at(std::size_t position) const { return arguments_.at(position).first; }

  /// Gives the items of a list. One value counts as a list of one, and None as an empty list.
  Values list(std::string_view name) const;

  /// Gives an argument that ONNX needs before the run. T is bool, std::int64_t, double, std::string or Ints.
  template <class T>
  T constant(std::string_view name) const;
  /// Does the same, but gives `otherwise` if the argument is absent or None.
  template <class T>
  T constant_or(std::string_view name, T otherwise) const {
    return has(name) ? constant<T>(name) : std::move(otherwise);
  }
  /// Gives a constant integer.
  std::int64_t integer(std::string_view name) const;
  /// Gives a constant boolean, which is false if it is absent.
  bool flag(std::string_view name) const;
  /// Gives a list of `count` integers, given as such or as one for all.
  Ints per_axis(std::string_view name, std::size_t count) const;
  /// Gives the argument `dtype`, if it is given.
  Type dtype_or(Type otherwise) const;

  /// Counts the results in the operator's schema.
  std::size_t result_count() const { return site_.is_used.size(); }
  /// Tells whether the model reads a result. One that it does not read need not be computed.
  bool is_used(std::size_t result) const { return site_.is_used.at(result); }
  /// Gives the first result's type and sizes on the example inputs, if they reach the call. Only its type and rank are
  /// sure to hold for others. The first use costs a run of the model.
  std::optional<Value::Facts> observed() const { return site_.observed(); }
  /// Warns the user once, naming the call's layer and source line.
  void warn(const std::string& message) const { site_.warn(message); }

  /// Gives the call with an argument replaced or added, for a lowering that hands over to another.
  Call with(std::string_view name, Argument argument) const;

 private:
  const Argument* find(std::string_view name) const;

  std::vector<std::pair<std::string, Argument>> arguments_;
  Site site_;
};

template <>
bool Call::constant(std::string_view name) const;
template <>
std::int64_t Call::constant(std::string_view name) const;
template <>
double Call::constant(std::string_view name) const;
template <>
std::string Call::constant(std::string_view name) const;
template <>
Ints Call::constant(std::string_view name) const;

/// Computes an operator's results from ONNX operators. It serves the in-place and `out=` forms too.
using Lowering = std::function<Argument(const Call&)>;

/// Holds lowerings by operator and overload, as in "aten::add.Tensor".
///
/// Three overloads are kiln's own: "number" where no argument is a tensor, "sequence" where a list has a dynamic length
/// or index, and "complex" where a tensor is complex.
class Table {
 public:
  /// Adds one for a list of operators with spaces between. A name with no namespace is ATen's. A later lowering wins.
  void add(std::string_view operators, const Lowering& lowering);

  /// Gives the lowering of an overload, or null.
  const Lowering* find(const std::string& key) const;

  /// Records one call of `add`.
  struct Entry {
    std::vector<std::string> operators;
    Lowering lowering;
  };
  /// Lists the entries in the order in which they were added.
  const std::deque<Entry>& entries() const { return entries_; }

 private:
  std::deque<Entry> entries_;
  std::map<std::string, std::size_t> positions_;
};

/// Provides a plugin's lowerings. Register them with KILN_ONNX_LOWERINGS.
class Lowerings {
 public:
  virtual ~Lowerings() = default;
  /// Is called for each export, after kiln's own lowerings have been added.
  virtual void add_to(Table& table) const = 0;
  /// May first replace operators that no lowering could take, in the copy of the model that is translated.
  virtual void prepare(Model& /*model*/) const {}
  /// Serves operators that round activations in the model itself, where runtimes tip some values the other way. It
  /// takes that rounding out of a copy of the model, and tells whether there was any. See `Artifact::unrounded_model`.
  virtual bool remove_rounding(Model& /*model*/) const { return false; }
};

}  // namespace kiln::onnx
