#include "selection.hpp"

#include <algorithm>
#include <cmath>
#include <format>
#include <span>

#include <ATen/ATen.h>

#include <kiln/error.hpp>

namespace kiln::prune {
namespace {

template <class T>
std::span<T> elements(const at::Tensor& contiguous) {
  return {contiguous.data_ptr<T>(), static_cast<std::size_t>(contiguous.numel())};
}

/// Calls `visit` with the score and the flag of each candidate that is still kept.
template <class Score, class Visit>
void for_each_kept(std::vector<Candidates>& groups, Visit visit) {
  for (auto& group : groups) {
    const auto scores = elements<Score>(group.scores);
    const auto kept = elements<bool>(group.kept);
    for (std::size_t i = 0; i < scores.size(); ++i) {
      if (kept[i]) visit(scores[i], kept[i]);
    }
  }
}

/// A partition finds the last score to go in linear time.
template <class Score>
void drop(std::vector<Candidates>& groups, std::int64_t count, std::int64_t remaining) {
  std::vector<Score> pool;
  pool.reserve(remaining);
  for_each_kept<Score>(groups, [&](Score score, bool& /*kept*/) { pool.push_back(score); });
  const auto last = pool.begin() + count - 1;
  std::nth_element(pool.begin(), last, pool.end());
  const Score threshold = *last;
  auto ties = std::count(pool.begin(), last + 1, threshold);
  for_each_kept<Score>(
      groups, [&](Score score, bool& kept) { kept = score > threshold || (score == threshold && ties-- <= 0); });
}

}  // namespace

void drop_lowest(std::vector<Candidates>& groups, const Amount& amount, const std::string& what) {
  const bool is_double =
      std::ranges::any_of(groups, [](const auto& group) { return group.scores.scalar_type() == at::kDouble; });
  std::int64_t remaining = 0;
  for (auto& group : groups) {
    if (group.scores.sizes() != group.kept.sizes() || group.scores.isnan().any().item<bool>()) {
      throw Error(std::format("the pruning function must give one number for each of the {}", what));
    }
    group.scores = group.scores.to(is_double ? at::kDouble : at::kFloat).contiguous();
    group.kept = group.kept.clone(at::MemoryFormat::Contiguous);
    remaining += at::count_nonzero(group.kept).item<std::int64_t>();
  }
  // As Python's `round` does, nearbyint takes a half to the even number.
  const auto* fraction = std::get_if<double>(&amount);
  const auto count = fraction ? static_cast<std::int64_t>(std::nearbyint(*fraction * static_cast<double>(remaining)))
                              : std::get<std::int64_t>(amount);
  if (count > remaining) {
    throw Error(std::format("`amount` is {}, but only {} {} are left", count, remaining, what),
                "give a fraction, or choose larger layers with `layers_to_prune`");
  }
  if (count > 0) is_double ? drop<double>(groups, count, remaining) : drop<float>(groups, count, remaining);
}

}  // namespace kiln::prune
