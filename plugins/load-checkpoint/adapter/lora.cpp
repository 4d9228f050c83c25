#include "adapter/lora.hpp"

#include <ATen/ATen.h>

#include <kiln/support/tensors.hpp>

namespace kiln::load_checkpoint {

bool fits(const Lora& lora, double rank, const at::Tensor& weight, Outputs outputs) {
  if (weight.dim() < 2 || !weight.is_floating_point() || lora.down.dim() != weight.dim()) return false;
  const auto rows = outputs == Outputs::First ? weight : weight.transpose(0, 1);
  const auto count = rows.size(0);
  const auto is_one_for_each_output = [&](const at::Tensor& each) { return !each.defined() || each.numel() == count; };
  return rank > 0 && static_cast<double>(lora.down.size(0)) == rank &&
         lora.down.sizes().slice(1) == rows.sizes().slice(1) && lora.up.dim() == weight.dim() &&
         lora.up.size(0) == count && lora.up.numel() == count * lora.down.size(0) &&
         is_one_for_each_output(lora.bias) && is_one_for_each_output(lora.magnitude);
}

at::Tensor merged(const Lora& lora, double scale, const at::Tensor& weight, Outputs outputs) {
  const auto precise = at::promote_types(weight.scalar_type(), at::kFloat);
  const auto oriented = outputs == Outputs::First ? weight : weight.transpose(0, 1);
  auto rows = at::addmm(oriented.flatten(1).to(precise), lora.up.flatten(1).to(precise),
                        lora.down.flatten(1).to(precise), 1, scale);
  if (lora.magnitude.defined()) rows.mul_(lora.magnitude.reshape({-1, 1}).to(precise) / rows.norm(2, {1}, true));
  release_pages(weight);
  rows = rows.reshape(oriented.sizes());
  return laid_out_like(outputs == Outputs::First ? rows : rows.transpose(0, 1), weight);
}

}  // namespace kiln::load_checkpoint
