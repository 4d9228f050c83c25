#include <array>
#include <bit>
#include <format>

#include <ATen/ATen.h>

#include <kiln/model/weight.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/streaming.hpp>
#include <kiln/support/tensors.hpp>
#include <kiln/support/text.hpp>

namespace kiln {
namespace {

at::Tensor masked(const at::Tensor& value, const at::Tensor& mask) {
  if (!mask.defined()) return value;
  if (value.is_complex()) return laid_out_like(value.masked_fill(~mask, 0), value);
  // As integers, the product is exact for any value, and needs no branch for each element as `masked_fill` does.
  const auto bits =
      value.view(std::array{at::kChar, at::kShort, at::kInt, at::kLong}.at(std::countr_zero(value.itemsize())));
  return at::empty_like(bits).copy_(mask.view(at::kByte)).mul_(bits).view(value.scalar_type());
}

}  // namespace

std::uint64_t Encoding::stored_bytes(const Parts& parts) const {
  std::uint64_t bytes = 0;
  for (const auto& [name, part] : parts) bytes += part.nbytes();
  return bytes;
}

std::string part_name(const std::string& weight, const std::string& part) {
  return part == "values" ? weight : weight + "_" + part;
}

at::Tensor Weight::effective() const {
  if (!encoded) return masked_value();
  auto decoded = encoded->encoding->decode(encoded->parts, value.sizes());
  for (const auto& [part, tensor] : encoded->parts) release_pages(tensor);
  if (decoded.sizes() == value.sizes() && decoded.scalar_type() == at::kFloat) return decoded;
  throw Error(std::format("the encoding `{}` decodes `{}` to {}", encoded->encoding->name(), name, describe(decoded)),
              std::format("its `decode` must give float32{}", format_shape(value.sizes())));
}

at::Tensor Weight::masked_value() const {
  const bool is_known = product && product->value.is_same(value) && product->mask.is_same(mask);
  return is_known ? product->masked : masked(value, mask);
}

void Weight::set_value(const at::Tensor& new_value) {
  value = set_aside(new_value);
  if (encoded) encode(encoded->encoding);
}

void Weight::set_mask(const at::Tensor& new_mask) {
  const auto pruned = masked(value, new_mask);
  mask = set_aside(new_mask);
  product = encoded ? nullptr : std::make_shared<const Product>(Product{value, mask, set_aside(pruned)});
  if (encoded) encoded->parts = encoded->encoding->after_pruning(encoded->parts, pruned.to(at::kFloat), mask);
}

void Weight::encode(std::shared_ptr<const Encoding> encoding) {
  if (!value.is_floating_point()) {
    throw Error(std::format("`{}` is {}, so it cannot have the encoding `{}`", name, describe(value), encoding->name()),
                "encode only floating-point weights");
  }
  auto parts = encoding->encode(masked_value().to(at::kFloat, /*non_blocking=*/false, /*copy=*/true));
  release_pages(value);
  for (auto& [part, tensor] : parts) tensor = set_aside(tensor);
  encoded = Encoded{std::move(encoding), std::move(parts)};
}

void Weight::fold_mask() {
  value = mask.defined() ? set_aside(masked_value()) : value;
  mask.reset();
  product.reset();
}

std::uint64_t Weight::stored_bytes() const {
  return encoded ? encoded->encoding->stored_bytes(encoded->parts) : value.nbytes() * (mask.defined() ? 2 : 1);
}

}  // namespace kiln
