#include <algorithm>
#include <bit>
#include <format>
#include <set>
#include <span>

#include <ATen/ATen.h>

#include <kiln/compression.hpp>
#include <kiln/parallel.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln {
namespace {

/// Tied weights count once, unless they are stored in different ways.
std::int64_t stored_bytes(const Model& model) {
  std::uint64_t total = 0;
  std::set<std::pair<std::string, const void*>> counted;
  for (const auto& weight : model.weights()) {
    const bool has_parts = weight.encoded && !weight.encoded->parts.empty();
    const void* parts = has_parts ? weight.encoded->parts.begin()->second.unsafeGetTensorImpl() : nullptr;
    if (counted.emplace(weight.tie, parts).second) total += weight.stored_bytes();
  }
  return static_cast<std::int64_t>(total);
}

std::int64_t zeros_in(const at::Tensor& values) {
  if (values.scalar_type() != at::kFloat || !values.is_contiguous())
    return values.numel() - at::count_nonzero(values).item<std::int64_t>();
  // `count_nonzero` branches on each element, which takes ten times as long once some are pruned.
  std::int64_t zeros = 0;
  for (const float value : std::span(values.const_data_ptr<float>(), values.numel()))
    zeros += static_cast<std::int64_t>(std::bit_cast<std::uint32_t>(value) << 1U == 0);
  return zeros;
}

/// Row by row, so that it needs no third copy.
double rounding_error_of(const at::Tensor& decoded, const Weight& weight) {
  const auto exact = at::atleast_1d(weight.masked_value());
  const auto rows =
      std::max<std::int64_t>((std::int64_t{1} << 20U) * exact.size(0) / std::max<std::int64_t>(exact.numel(), 1), 1);
  double error = 0;
  double size = 0;
  for (std::int64_t first = 0; first < exact.size(0); first += rows) {
    const auto piece = exact.slice(0, first, first + rows).to(at::kFloat);
    error += std::pow(at::dist(at::atleast_1d(decoded).slice(0, first, first + rows), piece).item<double>(), 2);
    size += std::pow(piece.norm().item<double>(), 2);
    release_pages(exact);
  }
  return std::sqrt(error / std::max(size, 1e-60));
}

struct Tally {
  double zeros = 0;
  double elements = 0;

  double sparsity() const { return elements > 0 ? zeros / elements : 0; }
};

/// What is reported of one weight, for which that is decoded once.
struct Figures {
  Tally tally;
  double error = 0;
};

Figures figures_of(const Weight& weight) {
  const auto values = weight.effective();
  const Figures figures{{static_cast<double>(zeros_in(values)), static_cast<double>(values.numel())},
                        weight.encoded ? rounding_error_of(values, weight) : 0};
  release_pages(values);
  return figures;
}

using FiguresByName = std::map<std::string, Figures>;

void report_encodings(const Context& context, const Model& model, const Names& names, const FiguresByName& figures) {
  Literal::Table bits;
  Literal::Table errors;
  for (const auto& name : names) {
    const Weight& weight = model.weight(name);
    if (!weight.encoded) continue;
    const auto& [tally, error] = figures.at(name);
    bits.emplace_back(name, Literal{8 * static_cast<double>(weight.stored_bytes()) / std::max(tally.elements, 1.0)});
    errors.emplace_back(name, Literal{error});
  }
  if (bits.empty()) return;
  context.metric("layer_bits", {bits});
  context.metric("layer_error", {errors});
}

}  // namespace

void set_compressed(Context& context, const Model& after, const Names& touched) {
  std::set<std::string> touched_ties;
  for (const auto& name : touched) touched_ties.insert(after.weight(name).tie);
  Tally part;
  Tally whole;
  Literal::Table each;
  auto counted = after.weights();
  std::erase_if(counted, [](const Weight& weight) { return !weight.is_parameter || !weight.is_first_of_tie(); });
  FiguresByName figures;
  for (const auto& weight : counted) figures[weight.name];
  for (const auto& name : touched) {
    if (after.weight(name).encoded) figures[name];
  }
  const Names measured(std::views::keys(figures).begin(), std::views::keys(figures).end());
  const auto measure_one = [&](std::size_t i) { figures.at(measured[i]) = figures_of(after.weight(measured[i])); };
  for_each_in_parallel(measured.size(), measure_one);
  for (const auto& weight : counted) {
    const auto tally = figures.at(weight.name).tally;
    const auto [zeros, elements] = tally;
    whole = {whole.zeros + zeros, whole.elements + elements};
    if (touched_ties.contains(weight.tie)) part = {part.zeros + zeros, part.elements + elements};
    if (touched_ties.contains(weight.tie)) each.emplace_back(weight.name, Literal{tally.sparsity()});
  }
  if (touched.empty()) part = whole;

  const auto bytes_before = stored_bytes(context.model());
  const auto bytes_after = stored_bytes(after);
  context.metric("sparsity", {part.sparsity()});
  context.metric("model_sparsity", {whole.sparsity()});
  context.metric("layer_sparsity", {each});
  report_encodings(context, after, touched, figures);
  context.metric("bytes_before", {bytes_before});
  context.metric("bytes_after", {bytes_after});
  context.info(std::format("sparsity {:.1f}% ({:.1f}% of all parameters); the weights go from {} to {}",
                           100 * part.sparsity(), 100 * whole.sparsity(), format_bytes(bytes_before),
                           format_bytes(bytes_after)));
  context.set_model(after);
}

}  // namespace kiln
