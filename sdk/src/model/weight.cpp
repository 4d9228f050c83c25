#include <array>
#include <bit>
#include <limits>

#include <ATen/ATen.h>

#include <kiln/model/weight.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln {
namespace {

using Scheme = QuantizationScheme::Kind;

constexpr float least_scale = std::numeric_limits<float>::epsilon();

at::Tensor masked(const at::Tensor& value, const at::Tensor& mask) {
  if (!mask.defined()) return value;
  if (value.is_complex()) return laid_out_like(value.masked_fill(~mask, 0), value);
  // As integers, the product is exact for any value, and needs no branch for each element as `masked_fill` does.
  const auto bits =
      value.view(std::array{at::kChar, at::kShort, at::kInt, at::kLong}.at(std::countr_zero(value.itemsize())));
  return at::empty_like(bits).copy_(mask.view(at::kByte)).mul_(bits).view(value.scalar_type());
}

/// Each row spans its own range. A row with zeros gets a scale and a zero point under which zero stays exact.
std::pair<at::Tensor, at::Tensor> row_parameters(const at::Tensor& matrix) {
  const auto [low, high] = at::aminmax(matrix, 1, /*keepdim=*/true);
  auto scales = (high - low) / 255;
  scales = at::where(scales > least_scale, scales, 1.0F);
  // The kernel adds `-zero_point * scale` to `value * scale`, which cancels only if the product needs no rounding.
  const auto short_scales = (scales.view(at::kInt) & ~0xFF).view(at::kFloat);
  const auto has_zero = (matrix == 0).any(1, /*keepdim=*/true);
  return {at::where(has_zero, short_scales, scales), at::where(has_zero, (-low / short_scales).round(), -low / scales)};
}

/// Without VNNI, x86 kernels add the products of two neighbouring weights in 16 bits, which saturate with no error. So
/// the sum of any two neighbours must fit 8 bits too. They are neighbours with the input channels last.
at::Tensor static_scales(const at::Tensor& weight, const QuantizationScheme& scheme) {
  const auto rows = weight.transpose(0, scheme.channel_axis).movedim(1, -1).flatten(1);
  auto reach = at::maximum(rows.abs(), (rows + rows.roll(1, 1)).abs()).amax(1);
  if (scheme.kind == Scheme::StaticPerTensor) reach = reach.max().expand_as(reach);
  std::vector<std::int64_t> shape(weight.dim(), 1);
  shape[scheme.channel_axis] = -1;
  // A channel that is all but zero would have a step too fine for its bias to fit 32 bits.
  return (reach.clamp_min(reach.max() * 1e-4) / 127).clamp_min(least_scale).reshape(shape);
}

}  // namespace

Quantized::Quantized(const at::Tensor& matrix, QuantizationScheme how)
    : scheme(std::move(how)), scales(at::ones({1, 1})), zero_points(at::zeros({1, 1})) {
  const auto floats = matrix.to(at::kFloat);
  if (scheme.kind == Scheme::Float16) {
    values = floats.to(at::kHalf);
  } else if (scheme.kind == Scheme::UInt8Rows) {
    std::tie(scales, zero_points) = row_parameters(floats);
    values = (floats * scales.reciprocal()).add_(zero_points).round_().clamp_(0, 255).to(at::kByte);
  } else if (scheme.is_static()) {
    scales = static_scales(floats, scheme);
    zero_points = at::zeros_like(scales);
    values = (floats / scales).round_().to(at::kChar);
  } else {
    const auto across =
        scheme.kind == Scheme::Int8 ? std::vector<std::int64_t>{0, 1} : std::vector{1 - scheme.channel_axis};
    scales = (at::maximum(floats.amax(across, true), -floats.amin(across, true)) / 127.5).clamp_min(least_scale);
    zero_points = at::zeros_like(scales);
    values = (floats * scales.reciprocal()).round_().clamp_(-128, 127).to(at::kChar);
  }
}

at::Tensor Quantized::dequantized() const { return (values.to(at::kFloat) - zero_points).mul_(scales); }

at::Tensor Weight::effective() const { return quantized ? quantized->dequantized() : masked_value(); }

at::Tensor Weight::masked_value() const {
  const bool is_known = product && product->value.is_same(value) && product->mask.is_same(mask);
  return is_known ? product->masked : masked(value, mask);
}

void Weight::set_value(at::Tensor new_value) {
  value = std::move(new_value);
  if (quantized) quantized = Quantized(masked(value, mask), quantized->scheme);
}

void Weight::set_mask(at::Tensor new_mask) {
  mask = std::move(new_mask);
  product = quantized ? nullptr : std::make_shared<const Product>(Product{value, mask, masked(value, mask)});
  if (!quantized) return;
  // Where zero is a value of its own, the weights that stay keep their numbers.
  if (quantized->scheme.kind == Scheme::UInt8Rows) {
    set_value(value);
  } else {
    quantized->values = masked(quantized->values, mask);
  }
}

void Weight::fold_mask() {
  value = masked_value();
  mask.reset();
  product.reset();
}

std::uint64_t Weight::stored_bytes() const {
  if (!quantized) return value.nbytes() * (mask.defined() ? 2 : 1);
  // LibTorch saves its float16 kernels' weights as float32.
  if (quantized->scheme.kind == Scheme::Float16) return value.numel() * sizeof(float);
  return quantized->values.nbytes() + quantized->scales.nbytes() + quantized->zero_points.nbytes();
}

}  // namespace kiln
