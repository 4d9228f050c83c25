#pragma once

// Adding nodes to the ONNX graph, from a lowering or a rewrite.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <kiln/onnx/value.hpp>

namespace kiln::onnx {

/// A setting of a node that is fixed before the run. The file stores a double as float32.
struct Attribute {
  std::string name;
  std::variant<std::int64_t, double, std::string, Ints, std::vector<std::string>> value;
};
using Attributes = std::vector<Attribute>;

/// Gives the attribute of this name, if there is one. It throws if that is no T.
template <class T>
std::optional<T> find_attribute(const Attributes& attributes, std::string_view name) {
  for (const auto& attribute : attributes) {
    if (attribute.name != name) continue;
    if (const auto* held = std::get_if<T>(&attribute.value)) return *held;
    throw Unsupported("the attribute `" + attribute.name + "` is not of the kind that was asked for");
  }
  return std::nullopt;
}

/// Describes a node that is to be added.
struct Operation {
  std::string name;
  Values inputs;
  Attributes attributes;
  std::size_t output_count = 1;
  std::string domain;  ///< It is empty for the standard operators.
  /// The type and shape of each output must be given where ONNX cannot infer them, as in any other domain.
  std::vector<Value::Facts> results;
};

/// Takes the index and the carried values. Returns their next values, and then any values to stack over all steps.
using LoopBody = std::function<Values(const Value& index, const Values& carried)>;

/// Is thrown by `decide`, for the exporter to catch.
struct Undecided {
  Value condition;
};

/// Is thrown where a later opset has the form that this one lacks.
class NeedsOpset : public Unsupported {
 public:
  NeedsOpset(const std::string& what, std::int64_t least)
      : Unsupported(what + " needs opset " + std::to_string(least)) {}
};

/// Receives the nodes of a graph that is being built or edited. The functions of these headers add to the newest one.
class Builder {
 public:
  Builder();
  virtual ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Gives the builder of the lowering or the replacement that is running, and throws if none is.
  static Builder& current();

  /// Gives the version of the standard operators.
  virtual std::int64_t opset() const = 0;
  /// Checks the operator against the opset, casts around a type that ONNX Runtime lacks, and infers the results.
  virtual Values add(const Operation& operation) = 0;
  /// Adds a `Loop` of so many steps. Returns the last carried values, and then the stacked ones.
  virtual Values loop(const Value& steps, const Values& carried, const LoopBody& body) = 0;
  /// Computes the size of a dynamic axis, from `x` or from an earlier value that is sure to have the same size.
  virtual Value size_of(const Value& x, std::int64_t axis) = 0;
  /// Gives the value with what the caller knows of its shape, beyond what ONNX infers.
  virtual Value refine(const Value& value, const Shape& shape) = 0;
  /// Makes a run fail, with this message, unless the condition holds.
  virtual void assume(const Value& condition, const std::string& message) = 0;
  /// Does the same, but the check comes before any use of the value that it returns, and is free if there is none.
  virtual Value checked(const Value& value, const Value& condition, const std::string& message) = 0;
  /// Gives the truth of a condition that is constant, has been assumed, or chose the branch that is being built.
  virtual std::optional<bool> known(const Value& condition) const = 0;
  /// Names the operator that computes a value. The name is empty for an input or a constant.
  virtual std::string operator_of(const Value& value) const = 0;
  /// Lists the inputs of that operator.
  virtual Values operands_of(const Value& value) const = 0;
  /// Gives a gate between 0 and 1. Its `quick` form has a small absolute error, and is used only where that is drowned
  /// out. The `exact` form must be computed first.
  virtual Value gate(const Value& exact, const Value& quick) = 0;

 private:
  Builder* outer_;
};

/// Gives the version of the standard operators in the graph that is being built.
inline std::int64_t opset() { return Builder::current().opset(); }

/// Adds a standard operator that has one output.
Value emit(std::string name, Values inputs, Attributes attributes = {});
/// Adds a standard operator that has `count` outputs.
Values emit_several(std::size_t count, std::string name, Values inputs, Attributes attributes = {});

/// Throws `NeedsOpset` below an opset, saying what needs it.
void require_opset(std::int64_t least, const std::string& what);

/// Serves a lowering whose form depends on a condition. If only the run knows it, the exporter starts the lowering
/// again in each branch of an `If`.
bool decide(const Value& condition);

/// Gives the value, in a run in which every element of the condition holds. Any other run fails with the message.
Value checked(const Value& value, const Value& condition, const std::string& message);

/// Gives the value with the sizes and symbols of a shape that it is sure to have.
inline Value with_shape(const Value& value, const Shape& shape) { return Builder::current().refine(value, shape); }

}  // namespace kiln::onnx
