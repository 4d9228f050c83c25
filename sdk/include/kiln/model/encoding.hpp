#pragma once

// Other ways to store a weight than as plain floats, such as int8 with scales.

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include <ATen/core/Tensor.h>

namespace kiln {

/// Says how a weight is stored, and what that stands for. Give a weight one with `Model::encode`.
///
/// That is enough for the model to run and to be saved, with the decoded values. To keep a file small, or to use a
/// runtime's own kernels, derive from `onnx::Encoding` or `graph::Encoding` too. Several threads may call one at once.
class Encoding {
 public:
  /// The tensors that are stored in place of a weight. In a file, the part "values" has the weight's own name, and any
  /// other has a suffix, as in "head.weight_scale".
  using Parts = std::map<std::string, at::Tensor>;

  virtual ~Encoding() = default;

  /// A name for messages, with any setting that changes what the parts mean, such as "int4 in blocks of 32".
  virtual std::string name() const = 0;

  /// The parts for a float32 copy of a weight. It is called again whenever a later stage gives the weight a new value.
  virtual Parts encode(const at::Tensor& weight) const = 0;
  /// The float32 tensor that the parts stand for, which has the weight's `shape`. Every file is verified against this.
  virtual at::Tensor decode(const Parts& parts, at::IntArrayRef shape) const = 0;

  /// The parts after a later stage has pruned the weight, which `pruned` then is. `mask` is false where it did.
  virtual Parts after_pruning(const Parts& /*parts*/, const at::Tensor& pruned, const at::Tensor& /*mask*/) const {
    return encode(pruned);
  }

  /// The bytes that the parts take in a file.
  virtual std::uint64_t stored_bytes(const Parts& parts) const;

  /// Whether a weight can be made plain again by itself. It cannot if its stage has changed the graph around it too.
  virtual bool is_removable() const { return true; }
};

/// A weight's parts, with the encoding that gives them their meaning.
struct Encoded {
  std::shared_ptr<const Encoding> encoding;
  Encoding::Parts parts;

  /// The encoding as a class that it derives from, or null.
  template <class T>
  const T* as() const {
    return dynamic_cast<const T*>(encoding.get());
  }
};

/// The name under which a file holds one part of a weight.
std::string part_name(const std::string& weight, const std::string& part);

}  // namespace kiln
