#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <kiln/onnx/pattern.hpp>

namespace kiln::onnx {

struct Pattern::Term {
  struct Absent {};
  struct AnyValue {};
  struct AnyConstant {};
  struct Operator {
    std::string name;
    std::string domain;
    std::vector<Pattern> inputs;
    Attributes attributes;
  };
  /// Patterns that hold the same pointer match the same node, whichever of its outputs they stand for.
  using OperatorPtr = std::shared_ptr<const Operator>;
  using Choices = std::vector<Pattern>;

  std::variant<Absent, AnyValue, AnyConstant, double, OperatorPtr, Choices> form;
  Names names;
  std::size_t output = 0;
  bool is_shared = false;
};

}  // namespace kiln::onnx
