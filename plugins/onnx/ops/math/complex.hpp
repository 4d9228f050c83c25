#pragma once

// Complex numbers, which ONNX lacks, as pairs in a last dimension.

#include "ops/families.hpp"

namespace kiln::onnx {

struct Complex {
  Value real;
  Value imaginary;

  static Complex of(const Value& x) {
    if (!x.facts().is_complex) return {x, x.rank() == 0 ? cast(0, x.type()) : full(x.sizes(), 0, x.type())};
    return {take(marked(x, false), -1, 0), take(marked(x, false), -1, 1)};
  }

  Value value() const {
    const auto sizes = broadcast_sizes({real, imaginary});
    return marked(stack({expand(real, sizes), expand(imaginary, sizes)}, -1), true);
  }
  Complex conjugate() const { return {real, -imaginary}; }
  Value squared_magnitude() const { return real * real + imaginary * imaginary; }
  template <class Function>
  Complex map(Function function) const {
    return {function(real), function(imaginary)};
  }
  template <class Product>
  Complex times(const Complex& other, Product product) const {
    return {product(real, other.real) - product(imaginary, other.imaginary),
            product(real, other.imaginary) + product(imaginary, other.real)};
  }
};

inline Complex polar(const Value& radius, const Value& angle) {
  return {radius * emit("Cos", {angle}), radius * emit("Sin", {angle})};
}

}  // namespace kiln::onnx
