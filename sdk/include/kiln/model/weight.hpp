#pragma once

// A parameter or buffer of a model, with what stages have done to it.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <ATen/core/Tensor.h>

#include <kiln/model/encoding.hpp>

namespace kiln {

/// A parameter or buffer. A mask and an encoding are records here, and become operators only in a run or a file.
struct Weight {
  std::string name;
  std::string tie;  ///< The first name of the tensor; equal for weights that are tied.
  at::Tensor value;
  bool is_parameter = true;
  bool is_persistent = true;  ///< Whether `state_dict` has it.
  bool requires_grad = false;
  at::Tensor mask;                 ///< Boolean, false where pruned. Undefined if it is not pruned.
  std::optional<Encoded> encoded;  ///< If it is set, `value` is still what the parts were made from.
  /// What `set_mask` computed, for as long as `value` and `mask` are the same tensors.
  struct Product {
    at::Tensor value, mask, masked;
  };
  std::shared_ptr<const Product> product;

  /// Whether this is the one name of its tensor that a loop over the weights should act on.
  bool is_first_of_tie() const { return name == tie; }

  /// What the model computes with: the value, masked, and as its encoding left it. It is float32 if it is encoded.
  at::Tensor effective() const;
  /// The value with zeros where it is pruned, whatever its encoding.
  at::Tensor masked_value() const;

  /// Replaces the value. The mask stays, and any parts are made anew.
  void set_value(const at::Tensor& new_value);
  /// Replaces the mask, and brings any parts in line with it.
  void set_mask(const at::Tensor& new_mask);
  /// Stores the masked value in an encoding, in place of any that it had. Throws unless it is of a floating-point type.
  void encode(std::shared_ptr<const Encoding> encoding);
  /// Makes the mask permanent, and drops it.
  void fold_mask();

  /// The bytes that it takes in a file, with its mask or as its parts.
  std::uint64_t stored_bytes() const;
};

}  // namespace kiln
