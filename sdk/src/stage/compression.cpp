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

std::int64_t zeros_in(const Weight& weight) {
  const auto values = weight.effective();
  const auto zeros = zeros_in(values);
  release_pages(values);
  return zeros;
}

struct Tally {
  double zeros = 0;
  double elements = 0;

  double sparsity() const { return elements > 0 ? zeros / elements : 0; }
};

void report_encodings(const Context& context, const Model& model, Names names) {
  std::erase_if(names, [&](const std::string& name) { return !model.weight(name).encoded; });
  Literal::Table bits(names.size());
  Literal::Table errors(names.size());
  for_each_in_parallel(names.size(), [&](std::size_t i) {
    const Weight& weight = model.weight(names[i]);
    const auto exact = weight.masked_value().to(at::kFloat);
    const auto elements = std::max<double>(static_cast<double>(exact.numel()), 1);
    bits[i] = {names[i], {8 * static_cast<double>(weight.stored_bytes()) / elements}};
    errors[i] = {names[i], {(at::dist(weight.effective(), exact) / exact.norm().clamp_min(1e-30)).item<double>()}};
    release_pages(weight.value);
  });
  if (names.empty()) return;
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
  std::vector<Tally> tallies(counted.size());
  for_each_in_parallel(counted.size(), [&](std::size_t i) {
    tallies[i] = {static_cast<double>(zeros_in(counted[i])), static_cast<double>(counted[i].value.numel())};
  });
  for (std::size_t i = 0; i < counted.size(); ++i) {
    const Weight& weight = counted[i];
    const auto [zeros, elements] = tallies[i];
    whole = {whole.zeros + zeros, whole.elements + elements};
    if (touched_ties.contains(weight.tie)) part = {part.zeros + zeros, part.elements + elements};
    if (touched_ties.contains(weight.tie)) each.emplace_back(weight.name, Literal{tallies[i].sparsity()});
  }
  if (touched.empty()) part = whole;

  const auto bytes_before = stored_bytes(context.model());
  const auto bytes_after = stored_bytes(after);
  context.metric("sparsity", {part.sparsity()});
  context.metric("model_sparsity", {whole.sparsity()});
  context.metric("layer_sparsity", {each});
  report_encodings(context, after, touched);
  context.metric("bytes_before", {bytes_before});
  context.metric("bytes_after", {bytes_after});
  context.info(std::format("sparsity {:.1f}% ({:.1f}% of all parameters); the weights go from {} to {}",
                           100 * part.sparsity(), 100 * whole.sparsity(), format_bytes(bytes_before),
                           format_bytes(bytes_after)));
  context.set_model(after);
}

}  // namespace kiln
