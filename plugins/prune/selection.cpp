#include "selection.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <functional>
#include <numeric>
#include <span>

#include <ATen/ATen.h>

#include <kiln/support/error.hpp>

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

constexpr std::size_t bin_count = std::size_t{1} << 16U;

/// The leading bits of a score, in an order in which a lower bin has only lower scores.
std::size_t bin_of(float score) {
  const auto bits = std::bit_cast<std::int32_t>(score + 0.0F);  // The sum makes both zeros one.
  return (static_cast<std::uint32_t>(bits) ^ (static_cast<std::uint32_t>(bits >> 31) | 0x8000'0000U)) >> 16U;
}

template <class Score>
void drop(std::vector<Candidates>& groups, const std::function<std::int64_t(std::int64_t)>& count_among) {
  // A histogram settles all but one bin, in two passes that have no branch to mispredict.
  std::vector<std::int64_t> sizes(bin_count);
  for_each_kept<Score>(groups, [&](Score score, bool& /*kept*/) { ++sizes[bin_of(static_cast<float>(score))]; });
  auto count = count_among(std::reduce(sizes.begin(), sizes.end()));
  if (count == 0) return;
  std::size_t last_bin = 0;
  for (; count > sizes[last_bin]; ++last_bin) count -= sizes[last_bin];

  std::vector<Score> scores;
  std::vector<bool*> flags;
  for_each_kept<Score>(groups, [&, last_bin](Score score, bool& kept) {
    const auto bin = bin_of(static_cast<float>(score));
    kept = bin >= last_bin;
    if (bin != last_bin) return;
    scores.push_back(score);
    flags.push_back(&kept);
  });

  auto ranked = scores;
  const auto last = ranked.begin() + count - 1;
  std::nth_element(ranked.begin(), last, ranked.end());
  auto ties = std::count(ranked.begin(), last + 1, *last);
  for (std::size_t i = 0; i < scores.size(); ++i) *flags[i] = scores[i] > *last || (scores[i] == *last && ties-- <= 0);
}

}  // namespace

void drop_lowest(std::vector<Candidates>& groups, const Amount& amount, const std::string& what) {
  const bool is_double =
      std::ranges::any_of(groups, [](const auto& group) { return group.scores.scalar_type() == at::kDouble; });
  for (auto& group : groups) {
    if (group.scores.sizes() != group.kept.sizes() ||
        (group.scores.numel() > 0 && group.scores.amax().isnan().item<bool>()))
      throw Error(std::format("the pruning function must give one number for each of the {}", what));
    group.scores = group.scores.to(is_double ? at::kDouble : at::kFloat).contiguous();
    group.kept = group.kept.clone(at::MemoryFormat::Contiguous);
  }
  const auto count_among = [&](std::int64_t remaining) {
    // As Python's `round` does, nearbyint takes a half to the even number.
    const auto* fraction = std::get_if<double>(&amount);
    const auto count = fraction ? static_cast<std::int64_t>(std::nearbyint(*fraction * static_cast<double>(remaining)))
                                : std::get<std::int64_t>(amount);
    if (count > remaining) {
      throw Error(std::format("`amount` is {}, but only {} {} are left", count, remaining, what),
                  "give a fraction, or choose larger layers with `layers_to_prune`");
    }
    return count;
  };
  (is_double ? drop<double> : drop<float>)(groups, count_among);
}

}  // namespace kiln::prune
