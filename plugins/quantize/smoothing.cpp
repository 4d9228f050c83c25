#include "smoothing.hpp"

#include <kiln/kiln.hpp>

namespace kiln::quantize {
namespace {

/// The scaling is one more pass over the activation, so it must at least halve the error, and so quarter its square.
constexpr double least_gain = 4;

/// What each channel of an input has been seen to hold.
struct ChannelSpreads {
  void add(const at::Tensor& rows) {
    low = at::minimum(low, rows.amin(0));
    high = at::maximum(high, rows.amax(0));
    sums = sums + rows.sum(0).to(at::kDouble);
    squares = squares + rows.square().sum(0).to(at::kDouble);
    count += static_cast<double>(rows.size(0));
  }

  at::Tensor low = at::zeros({1});
  at::Tensor high = at::zeros({1});
  at::Tensor sums = at::zeros({1}, at::kDouble);
  at::Tensor squares = at::zeros({1}, at::kDouble);
  double count = 0;
};

/// The squared error of the outputs, up to a factor, if the input's channels and the weights are rounded so scaled.
double expected_error(const ChannelSpreads& input, const at::Tensor& magnitudes, const at::Tensor& scale) {
  const auto scaled = magnitudes / scale;
  const auto input_step = ((input.high * scale).max() - (input.low * scale).min()) / 255;
  const auto weight_steps = scaled.amax(1) / 127;
  const auto variances = (input.squares / input.count - (input.sums / input.count).square()).clamp_min(0);
  return ((input_step * scaled.norm()).square() + weight_steps.square().sum() * (variances * scale.square()).sum())
      .item<double>();
}

/// Tries to bring the channels that reach further than most down to those, or part of the way.
at::Tensor best_input_scale(const ChannelSpreads& input, const at::Tensor& magnitudes) {
  const auto reach = at::maximum(input.high, -input.low);
  at::Tensor best;
  auto least = expected_error(input, magnitudes, at::ones_like(reach)) / least_gain;
  for (const double share : {0.5, 0.9, 0.99}) {
    const auto usual = reach.quantile(share);
    for (const double power : {0.5, 0.75, 1.0}) {
      const auto scale = (usual / at::maximum(reach, usual)).pow(power);
      if (const auto error = expected_error(input, magnitudes, scale); error < least) {
        best = scale;
        least = error;
      }
    }
  }
  return best;
}

}  // namespace

std::map<std::string, Smoothing> find_smoothing(const Model& model, const std::vector<Usage>& usages,
                                                const Samples& samples, const Context& context) {
  constexpr std::int64_t enough_batches = 16;
  if (usages.empty()) return {};
  const auto groups = siblings_among(usages, model, context.entry_point());
  std::vector<ChannelSpreads> inputs(groups.size());
  const auto count = groups.empty() ? 0 : std::min(samples.count, enough_batches);
  for (std::int64_t index = 0; index < count; ++index) {
    context.progress("looking for outliers", index, count);
    watch_inputs(model, samples.at(index), groups,
                 [&](std::size_t group, const at::Tensor& rows) { inputs[group].add(rows); });
  }

  std::map<std::string, Smoothing> found;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const auto& input = inputs[group];
    if (input.count == 0 || !all_finite(input.squares)) continue;
    std::vector<at::Tensor> matrices;
    for (const auto& usage : groups[group])
      matrices.push_back(as_matrix(model.weight(usage.weight).masked_value(), usage.output_axis).to(at::kFloat));
    const Smoothing smoothing{best_input_scale(input, at::cat(matrices).abs()), input.sums / input.count};
    for (const auto& usage : groups[group]) found[usage.weight] = smoothing;
  }
  return found;
}

}  // namespace kiln::quantize
