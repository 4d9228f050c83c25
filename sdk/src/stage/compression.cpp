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

std::int64_t stored_bytes(const Model& model) {
  std::uint64_t total = 0;
  std::set<std::string> counted_ties;
  for (const auto& weight : model.weights()) {
    if (weight.encoded || counted_ties.insert(weight.tie).second) total += weight.stored_bytes();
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
  context.metric("bytes_before", {bytes_before});
  context.metric("bytes_after", {bytes_after});
  context.info(std::format("sparsity {:.1f}% ({:.1f}% of all parameters); the weights go from {} to {}",
                           100 * part.sparsity(), 100 * whole.sparsity(), format_bytes(bytes_before),
                           format_bytes(bytes_after)));
  context.set_model(after);
}

}  // namespace kiln
