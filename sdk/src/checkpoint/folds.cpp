#include "checkpoint/folds.hpp"

#include <algorithm>
#include <format>

#include <ATen/ATen.h>

#include <kiln/support/error.hpp>

namespace kiln::binding {
namespace {

/// How far `u` and `v` are from a step of power iteration along an axis. Each training step leaves them at 0.
double iteration_gap(const std::vector<at::Tensor>& parts, std::int64_t axis) {
  const auto u = parts[1].to(at::kDouble);
  const auto v = parts[2].to(at::kDouble);
  const auto matrix = parts[0].to(at::kDouble).movedim(axis, 0).reshape({u.numel(), -1});
  // PyTorch's two implementations update them in opposite orders.
  return 1 - std::max(at::cosine_similarity(u, matrix.mv(v), 0).item<double>(),
                      at::cosine_similarity(v, matrix.t().mv(u), 0).item<double>());
}

std::optional<std::int64_t> proven_axis(const std::vector<at::Tensor>& parts) {
  std::vector<std::int64_t> axes;
  for (std::int64_t axis = 0; axis < parts[0].dim(); ++axis) {
    if (parts[0].size(axis) == parts[1].numel()) axes.push_back(axis);
  }
  // With one row, every such axis gives the same matrix.
  if (axes.size() <= 1 || parts[1].numel() == 1) return axes.empty() ? 0 : axes.front();
  std::vector<std::pair<double, std::int64_t>> gaps;
  gaps.reserve(axes.size());
  for (const auto axis : axes) gaps.emplace_back(iteration_gap(parts, axis), axis);
  std::ranges::sort(gaps);
  // The optimizer has moved the weight once since the last iteration.
  constexpr double widest_gap = 0.02;
  constexpr double least_margin = 20;
  const bool is_clear = gaps[0].first < widest_gap && least_margin * std::max(gaps[0].first, 1e-7) < gaps[1].first;
  return is_clear ? std::optional(gaps[0].second) : std::nullopt;
}

std::int64_t spectral_axis(const std::vector<at::Tensor>& parts, const std::string& layer, const StatedForms& stated) {
  for (const auto& [glob, axis] : stated.spectral_norm_dim) {
    if (matches_glob(glob, layer)) return std::get<std::int64_t>(axis.value);
  }
  if (const auto axis = proven_axis(parts)) return *axis;
  throw Error(std::format("the checkpoint does not show along which dimension `{}` is spectral-normed", layer),
              std::format("state it with `spectral_norm_dim = {{ \"{}\" = 0 }}`; PyTorch's default is 1 for a "
                          "transposed convolution, and otherwise 0",
                          layer));
}

}  // namespace

at::Tensor folded(const Reparametrization& form, const std::vector<at::Tensor>& parts, const std::string& layer,
                  const StatedForms& stated) {
  if (form.kind == Reparametrization::Kind::SpectralNorm) {
    const auto axis = spectral_axis(parts, layer, stated);
    return form.compute({parts[0].movedim(axis, 0), parts[1], parts[2]}, "").movedim(0, axis);
  }
  const auto is_stated = [&](const std::string& glob) { return matches_glob(glob, layer); };
  if (form.parts.front().ends_with(".original1") && std::ranges::none_of(stated.weight_norm, is_stated)) {
    throw Error(std::format("{} may be those of any parametrization of two tensors", list_names(form.parts)),
                std::format("if it is weight norm, state that with `weight_norm = [\"{}\"]` or `[\"*\"]`; otherwise "
                            "capture the model with its parametrization",
                            layer));
  }
  return form.compute(parts, "");
}

}  // namespace kiln::binding
