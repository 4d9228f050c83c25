#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <kiln/onnx/value.hpp>

namespace kiln::onnx {

struct Attribute {
  std::string name;
  std::variant<std::int64_t, double, std::string, Ints, std::vector<std::string>> value;
};
using Attributes = std::vector<Attribute>;

/// One node of an ONNX graph.
struct Operation {
  std::string name;
  Values inputs;
  Attributes attributes;
  std::size_t output_count = 1;
  std::string domain;  ///< Empty for the standard operators.
  /// The type and shape of each output, where ONNX cannot infer them, as in any other domain.
  std::vector<Value::Facts> results;
};

/// Takes the index and the carried values. Returns their next values, and then any values to stack over all steps.
using LoopBody = std::function<Values(const Value& index, const Values& carried)>;

/// What `decide` throws.
struct Undecided {
  Value condition;
};

/// The graph that an exporter is building. While one lives, the functions of these headers add to it.
class Builder {
 public:
  Builder();
  virtual ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  static Builder& current();

  virtual std::int64_t opset() const = 0;
  /// Checks the operator against the opset, casts around a type that ONNX Runtime lacks, and infers the results.
  virtual Values add(const Operation& operation) = 0;
  virtual Values loop(const Value& steps, const Values& carried, const LoopBody& body) = 0;
  /// The size of the dimensions that have this symbol.
  virtual Value size_of(const std::string& symbol) = 0;
  /// The value, with what a lowering knows of its shape beyond what ONNX infers.
  virtual Value refine(const Value& value, const Shape& shape) = 0;
  /// Makes a run fail, with this message, unless the condition holds.
  virtual void assume(const Value& condition, const std::string& message) = 0;
  /// The same, but the check comes before any use of the value that it returns, and costs nothing if there is none.
  virtual Value checked(const Value& value, const Value& condition, const std::string& message) = 0;
  /// The truth of a condition that is constant, has been assumed, or chose the branch that is being built.
  virtual std::optional<bool> known(const Value& condition) const = 0;
  /// The operator that computes a value. Empty for an input or a constant.
  virtual std::string operator_of(const Value& value) const = 0;
  /// The inputs of that operator.
  virtual Values operands_of(const Value& value) const = 0;
  /// A gate between 0 and 1. Its `quick` form has a small absolute error, and is used only where that is drowned out.
  /// The `exact` form must be computed first.
  virtual Value gate(const Value& exact, const Value& quick) = 0;

 private:
  Builder* outer_;
};

inline std::int64_t opset() { return Builder::current().opset(); }

/// Adds a standard operator with one output, or with several.
Value emit(std::string name, Values inputs, Attributes attributes = {});
Values emit_several(std::size_t count, std::string name, Values inputs, Attributes attributes = {});

/// Refuses the call below an opset, saying what needs it.
void require_opset(std::int64_t least, const std::string& what);

/// For a lowering whose form depends on a condition. If only the run knows it, the exporter starts the lowering again
/// in each branch of an `If`.
bool decide(const Value& condition);

/// The value, in a run in which every element of the condition holds. Any other run fails with the message.
Value checked(const Value& value, const Value& condition, const std::string& message);

inline Value with_shape(const Value& value, const Shape& shape) { return Builder::current().refine(value, shape); }

}  // namespace kiln::onnx
