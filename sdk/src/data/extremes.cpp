// The calls at size 1 and at large sizes. They are few, since every export pays for them.
#include <algorithm>

#include <kiln/data/outputs.hpp>

#include "data/input_source.hpp"

namespace kiln {
namespace {

/// The factor that makes an axis much larger. A multiple of the example size divides as that does.
std::int64_t growth_of(std::int64_t size) {
  return std::max<std::int64_t>(2, std::clamp<std::int64_t>(8 * size, 100, 1024) / std::max<std::int64_t>(size, 1));
}

/// The elements that an input may have for a run to be quick, were each to meet every weight as a token does.
double affordable_elements(const Model& model) {
  double weights = 1;
  for (const auto& weight : model.weights()) weights += static_cast<double>(weight.value.numel());
  return std::clamp(0x1p31 / weights, 0x1p5, 0x1p18);
}

std::ptrdiff_t empty_outputs(const Model& model, const Example& example) {
  return std::ranges::count_if(flatten(model.run(example)), [](const auto& leaf) {
    return leaf.second.isTensor() && leaf.second.toTensor().numel() == 0;
  });
}

}  // namespace

std::pair<Names, Names> Examples::axes_of_rows_and_others() const {
  Names rows;
  Names others;
  for (const auto& axis : sizes_ | std::views::keys) {
    const auto leads = [&](const Source& input) {
      return !input.shape().empty() && input.shape().front().axis == axis;
    };
    (std::ranges::any_of(inputs_, leads) ? rows : others).push_back(axis);
  }
  return {rows, others};
}

/// One long row shows most, so it may cost as much as another example does.
std::optional<Example> Examples::one_row(const Names& rows, const Names& others) const {
  auto budget = affordable_elements(source_);
  for (const auto& example : examples_) budget = std::max(budget, largest_input(example.axes));
  return extreme(rows, others, budget);
}

std::optional<Example> Examples::long_row() const {
  const auto [rows, others] = axes_of_rows_and_others();
  if (!long_row_ && !others.empty()) long_row_ = one_row(rows, others);
  return long_row_;
}

const std::vector<Example>& Examples::extremes() const {
  if (extremes_) return *extremes_;
  const auto [rows, others] = axes_of_rows_and_others();
  std::vector<Example> found;
  if (auto row = one_row(rows, others)) found.push_back(*row);
  if (auto short_rows = extreme(others, rows, affordable_elements(source_))) found.push_back(*short_rows);
  auto emptied = sizes_;
  for (const auto& input : inputs_) {
    for (const auto& axis : input.may_be_zero()) {
      if (emptied.contains(axis)) emptied[axis] = 0;
    }
  }
  if (auto empty = emptied == sizes_ ? std::nullopt : accepted(emptied, Fill::Varied)) found.push_back(*empty);
  return extremes_.emplace(std::move(found));
}

/// Some axes at 1 and the others grown, or as near to that as the source accepts.
std::optional<Example> Examples::extreme(const Names& ones, const Names& grown, double budget) const {
  std::vector<std::int64_t> growths;
  for (const auto& axis : grown) growths.push_back(growth_of(sizes_.at(axis)));
  std::vector<Sizes> starts{sizes_};
  for (const auto& axis : ones) starts.front()[axis] = 1;
  if (starts.front() != sizes_) starts.push_back(sizes_);

  for (const auto& start : starts) {
    for (auto factor = growths.empty() ? 1 : std::ranges::min(growths); factor > 0; factor /= 2) {
      auto sizes = start;
      for (const auto& axis : grown) sizes[axis] *= factor;
      if (factor > 1 && largest_input(sizes) > budget) continue;
      if (std::ranges::count(examples_, sizes, &Example::axes) > 0) continue;
      const auto is_possible = [&](const Source& input) { return input.can_have(sizes); };
      if (!std::ranges::all_of(inputs_, is_possible)) continue;
      auto example = accepted(sizes, Fill::Varied);
      // A size that leaves nothing of an output is below those that the model is meant for.
      if (example && empty_outputs(source_, *example) <= empty_outputs(source_, examples_.front())) return example;
    }
  }
  return std::nullopt;
}

double Examples::largest_input(const Sizes& sizes) const {
  double largest = 0;
  for (const auto& input : inputs_) {
    const auto is_fixed = [](const Dimension& size) { return size.axis.empty(); };
    if (std::ranges::all_of(input.shape(), is_fixed)) continue;
    auto counted = sizes;
    // Raw images are resized, so a small one costs as much as the example does.
    for (auto& [axis, size] : counted) {
      if (input.is_pixels() && axis != input.shape().front().axis) size = std::max(size, sizes_.at(axis));
    }
    largest = std::max(largest, most_elements(input.shape(), counted));
  }
  return largest;
}

}  // namespace kiln
