#pragma once

#include <set>
#include <string>

#include <kiln/stage/context.hpp>

namespace kiln::amp {

/// Layers by the values that their own operators took or gave on the examples.
struct Ranges {
  std::set<std::string> beyond_limit;  ///< Some finite value was larger than the limit.
  std::set<std::string> not_finite;
};

/// The largest magnitude among the finite values of a floating-point tensor. Zero for any other tensor.
double largest_finite(const at::Tensor& tensor);

Ranges observe_ranges(const Model& model, const Examples& examples, double limit);

}  // namespace kiln::amp
