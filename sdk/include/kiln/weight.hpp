#pragma once

#include <string>

#include <ATen/core/Tensor.h>

namespace kiln {

/// A parameter or buffer.
struct Weight {
  std::string name;
  std::string tie;  ///< The first name of the tensor; equal for weights that are tied.
  at::Tensor value;
  bool is_parameter = true;
  bool is_persistent = true;  ///< Whether `state_dict` has it.
  bool requires_grad = false;

  bool is_first_of_tie() const { return name == tie; }
};

}  // namespace kiln
