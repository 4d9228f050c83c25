#pragma once

// Reading the elements of constants and weights, and making new ones.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <kiln/onnx/value.hpp>

namespace kiln::onnx {

/// Copies the elements of a constant or a weight of any type, in row-major order. It throws for a computed value.
std::vector<float> floats_in(const Value& constant);
/// Does the same for a constant of integers or booleans.
Ints ints_in(const Value& constant);

/// Makes a constant of the bytes of `data`, which must be as many as the type and the sizes need.
Value constant_from(Type type, const Ints& sizes, Data data);

/// Makes a constant that owns these row-major elements. With a name it is a weight, which the file stores under it.
template <class T>
Value constant_from(Type type, const Ints& sizes, std::vector<T> elements, std::string name = {}) {
  const auto owner = std::make_shared<const std::vector<T>>(std::move(elements));
  const std::string_view bytes(reinterpret_cast<const char*>(owner->data()), owner->size() * sizeof(T));
  return constant_from(type, sizes, Data{bytes, owner, std::move(name)});
}

/// Gives the transpose of a constant matrix as a constant. Its elements are not moved until the file is written.
Value stored_transposed(const Value& matrix);

}  // namespace kiln::onnx
