#pragma once

// The encodings of `quantize` that LibTorch has kernels for. The plain ones have the numbers of PyTorch's observers.

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include <kiln/graph/encoding.hpp>
#include <kiln/onnx/encoding.hpp>

#include "static_int8.hpp"

namespace kiln::quantize {

inline constexpr float least_scale = std::numeric_limits<float>::epsilon();

/// How a weight is quantized.
struct Scheme {
  enum class Kind : std::uint8_t { Int8, Int8PerChannel, UInt8Rows, Float16, Static, StaticPerTensor, Smoothed };

  Kind kind = Kind::Int8;
  std::int64_t channel_axis = 0;
  std::string engine;  ///< LibTorch's name for the kernels that verify it.
  // A smoothed layer rounds its own input, and gives floats.
  at::Tensor input_scale;              ///< For each channel, or undefined.
  std::optional<Levels> input_levels;  ///< Without them, the levels span each input as it comes.

  /// For kernels whose activations have fixed ranges. The weight may then be a convolution's too.
  bool is_static() const { return kind == Kind::Static || kind == Kind::StaticPerTensor; }
};

/// An encoding that has kernels in LibTorch and in ONNX. Its parts are "values" and, as far as it needs them, "scale"
/// and "zero_point". They stand for `(values - zero_point) * scale`.
class Quantization : public kiln::Encoding, public graph::Kernels, public onnx::Encoding {
 public:
  explicit Quantization(Scheme scheme) : scheme_(std::move(scheme)) {}

  const Scheme& scheme() const { return scheme_; }

 private:
  Scheme scheme_;
};

std::shared_ptr<const Quantization> dynamic_encoding(const Scheme& scheme);
std::shared_ptr<const Quantization> static_encoding(const Scheme& scheme);
std::shared_ptr<const Quantization> smoothed_encoding(const Scheme& scheme);

/// The scale of each row, for kernels whose activations have all 8 bits. The last axis is the one that is summed first.
at::Tensor scales_that_cannot_saturate(const at::Tensor& rows, bool is_one_for_all = false);

/// The QDQ form of an activation that is rounded to levels, and of a linear layer that takes such an activation.
onnx::Value emit_requantized(const onnx::Value& activation, const Levels& levels);
onnx::Value emit_static_linear(const onnx::EncodedLayer& layer);

/// Null unless the weight has one of these encodings.
inline const Scheme* scheme_of(const Weight& weight) {
  const auto* encoding = weight.encoded ? weight.encoded->as<Quantization>() : nullptr;
  return encoding ? &encoding->scheme() : nullptr;
}

inline const at::Tensor& part_of(const Weight& weight, const char* part) {
  return weight.encoded.value().parts.at(part);
}

/// Prunes parts in which zero is a value of its own, so that the weights that stay keep their numbers.
inline Encoding::Parts with_zeros(Encoding::Parts parts, const at::Tensor& mask) {
  parts["values"] = parts.at("values") * mask;
  return parts;
}

}  // namespace kiln::quantize
