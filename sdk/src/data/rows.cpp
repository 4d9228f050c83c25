// Compares outputs whose rows may come in any order.
#include <algorithm>
#include <map>
#include <ranges>

#include <ATen/ATen.h>

#include <kiln/data/selection.hpp>

namespace kiln {
namespace {

/// Masks are compared once their rows are paired, but are too wide to pair them by.
constexpr std::int64_t widest_key = 256;
/// Rows that differ by more than this share of the largest value are no pair.
constexpr double furthest_partner = 1e-3;
/// The worst of many values rounds by about this many times as much as they do together.
constexpr double one_value_among_many = 10;

bool has_rows(const c10::IValue& leaf) {
  return leaf.isTensor() && leaf.toTensor().layout() == at::kStrided && !leaf.toTensor().is_nested() &&
         !leaf.toTensor().is_complex() && !leaf.toTensor().is_quantized() && leaf.toTensor().dim() > 0;
}

/// In float32 at least, and with 0 for what is not finite.
at::Tensor widened(const at::Tensor& tensor) {
  return tensor.to(at::promote_types(tensor.scalar_type(), at::kFloat)).nan_to_num(0, 0, 0);
}

double largest_in(const at::Tensor& tensor) { return tensor.numel() > 0 ? tensor.abs().max().item<double>() : 0; }

/// The outputs of one dictionary or tuple, which describe the same things row by row.
struct Table {
  Leaves actual;
  Leaves expected;

  bool is_aligned() const {
    const auto has_one_length = [](const Leaves& columns) {
      return std::ranges::all_of(columns | std::views::values, [&](const c10::IValue& column) {
        return has_rows(column) && column.toTensor().size(0) == columns.front().second.toTensor().size(0);
      });
    };
    return has_one_length(actual) && has_one_length(expected) &&
           std::ranges::equal(actual, expected, [](const auto& a, const auto& b) {
             return a.second.toTensor().sizes().slice(1) == b.second.toTensor().sizes().slice(1);
           });
  }

  std::int64_t longest() const {
    return std::max(actual.front().second.toTensor().size(0), expected.front().second.toTensor().size(0));
  }

  /// A batch of one image has its rows in the second dimension.
  void drop_batch() {
    const auto is_batch = [](const auto& column) {
      return column.second.toTensor().dim() > 1 && column.second.toTensor().size(0) == 1;
    };
    if (!std::ranges::all_of(actual, is_batch) || !std::ranges::all_of(expected, is_batch)) return;
    auto unbatched = *this;
    for (auto* side : {&unbatched.actual, &unbatched.expected}) {
      for (auto& column : *side | std::views::values) column = column.toTensor()[0];
    }
    if (unbatched.is_aligned()) *this = unbatched;
  }

  /// For each actual row and each expected one, their largest difference.
  at::Tensor gaps() const {
    auto all =
        at::zeros({actual.front().second.toTensor().size(0), expected.front().second.toTensor().size(0)}, at::kDouble);
    for (std::size_t i = 0; i < actual.size() && all.numel() > 0; ++i) {
      const auto as_matrix = [](const c10::IValue& column) { return column.toTensor().unsqueeze(-1).flatten(1); };
      const auto got = as_matrix(actual[i].second);
      const auto wanted = as_matrix(expected[i].second);
      if (wanted.size(1) > widest_key) continue;
      const auto scale = wanted.is_floating_point() ? std::max(largest_in(widened(wanted)), 1e-30) : 1;
      all = at::maximum(all, at::cdist(widened(got), widened(wanted), std::numeric_limits<double>::infinity()) / scale);
    }
    return all;
  }

  /// Leaves only the rows that have a partner, in one order. Returns their number.
  std::int64_t keep_pairs() {
    const auto open = gaps();
    std::vector<std::int64_t> own;
    std::vector<std::int64_t> partners;
    for (std::int64_t row = 0; row < open.size(0) && open.numel() > 0; ++row) {
      const auto [gap, nearest] = open[row].min(0);
      if (gap.item<double>() > furthest_partner) continue;
      own.push_back(row);
      partners.push_back(nearest.item<std::int64_t>());
      open.select(1, partners.back()).fill_(std::numeric_limits<double>::infinity());
    }
    for (auto& column : actual | std::views::values) column = column.toTensor().index_select(0, at::tensor(own));
    for (auto& column : expected | std::views::values) column = column.toTensor().index_select(0, at::tensor(partners));
    return std::ssize(own);
  }
};

}  // namespace

Distance measure_each_value(const Leaves& actual, const Leaves& expected) {
  auto distance = measure(actual, expected);
  for (std::size_t i = 0; distance.mismatch.empty() && i < actual.size(); ++i) {
    if (!has_rows(expected[i].second) || !expected[i].second.toTensor().is_floating_point()) continue;
    const auto wanted = widened(expected[i].second.toTensor());
    const auto usual = wanted.numel() > 0 ? wanted.square().mean(at::kDouble).sqrt().item<double>() : 0;
    const auto gaps = (widened(actual[i].second.toTensor()) - wanted) / (wanted.abs() + (usual > 0 ? usual : 1));
    distance.include({.error = largest_in(gaps) / one_value_among_many, .worst = actual[i].first});
  }
  return distance;
}

Distance measure_matching_rows(const Leaves& actual, const Leaves& expected) {
  if (actual.size() != expected.size()) return measure(actual, expected);
  std::map<std::string, Table> tables;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    auto& table = tables[actual[i].first.substr(0, actual[i].first.rfind('['))];
    table.actual.push_back(actual[i]);
    table.expected.push_back(expected[i]);
  }
  Distance total;
  for (auto& table : tables | std::views::values) {
    if (table.is_aligned()) table.drop_batch();
    if (const auto rows = table.is_aligned() ? table.longest() : 0; rows > 0)
      total.include({.agreement = static_cast<double>(table.keep_pairs()) / static_cast<double>(rows)});
    total.include(measure_each_value(table.actual, table.expected));
  }
  return total;
}

}  // namespace kiln
