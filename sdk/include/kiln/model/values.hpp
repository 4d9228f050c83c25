#pragma once

// Making and mapping the values that a model takes and gives.

#include <functional>
#include <optional>
#include <string>

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <kiln/model/inputs.hpp>

namespace kiln {

/// The type inside an optional, or the type itself.
c10::TypePtr unwrap_optional(const c10::TypePtr& type);

/// A literal as a value of a type. `name` says in errors what it is for.
c10::IValue typed_value(const Literal& literal, const c10::TypePtr& type, const std::string& name);

/// Numbers in nested lists as a tensor: float32, int64 or bool unless `dtype` says otherwise.
at::Tensor literal_tensor(const Literal& literal, std::optional<at::ScalarType> dtype, const std::string& name);

/// The value of an argument that no input gives: the entry point's, or its default.
c10::IValue fixed_value(const c10::Argument& argument, const EntryPoint& entry);

/// Models remember their outputs by the `id` of an example, so each new one needs its own.
std::uint64_t next_example_id();

/// Gives the tensor that is to take another's place.
using TensorMap = std::function<at::Tensor(const at::Tensor&)>;

/// A copy of a value, layers and containers included, with each tensor passed through a function.
c10::IValue map_tensors(const c10::IValue& value, const TensorMap& function);

}  // namespace kiln
