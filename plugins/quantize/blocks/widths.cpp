#include "blocks/widths.hpp"

#include <algorithm>
#include <format>
#include <span>

#include <kiln/kiln.hpp>

#include "blocks/harm.hpp"

namespace kiln::quantize {
namespace {

struct Widening {
  std::string weight;
  double added_bits = 0;
  double harm = 0;  ///< That of staying narrow.
  std::optional<Encoded> wide;
};

/// Without gradients, each weight's own error is the best guess.
std::vector<double> harms_of(const Model& in_float, const Model& narrow, const std::vector<Usage>& weights,
                             const Samples& samples, const Context& context) {
  constexpr std::int64_t enough_batches = 4;
  try {
    return harm_of_rounding(in_float, narrow, weights, samples.first(enough_batches), context);
  } catch (const std::exception& error) {
    context.info("the layers are ranked by their weights alone, since the model gives no gradients: " + explain(error));
  }
  std::vector<double> harms;
  for (const auto& usage : weights) {
    const Weight& weight = narrow.weight(usage.weight);
    harms.push_back(std::pow(measure(weight.effective(), weight.masked_value().to(at::kFloat)).error, 2));
  }
  return harms;
}

class WidthSearch {
 public:
  WidthSearch(const Model& narrow, const std::vector<Usage>& weights, const std::vector<double>& harms)
      : narrow_(narrow) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const Weight& weight = narrow.weight(weights[i].weight);
      elements_ += static_cast<double>(weight.value.numel());
      narrow_bits_ += 8 * static_cast<double>(weight.stored_bytes());
      const auto& parts = weight.encoded.value().parts;
      const auto codes = parts.at("values").numel() + parts.at("zero_point").numel();
      ranked_.push_back({weight.name, 8 * static_cast<double>(codes), harms[i]});
    }
    std::ranges::stable_sort(ranked_, std::greater(), [](const auto& each) { return each.harm / each.added_bits; });
  }

  /// Moves to the front as many as fit this average, passing over each that there is no more room for, and counts them.
  std::size_t fill_up_to(double bits) {
    auto room = bits * elements_ - narrow_bits_;
    std::vector<Widening> passed_over;
    for (const auto& each : std::exchange(ranked_, {})) {
      const bool fits = each.added_bits <= room;
      room -= fits ? each.added_bits : 0;
      (fits ? ranked_ : passed_over).push_back(each);
    }
    const auto count = ranked_.size();
    std::ranges::move(passed_over, std::back_inserter(ranked_));
    return count;
  }

  void keep_within(double max_bits) {
    if (max_bits < bits_with_first(0)) {
      throw Error(
          std::format("`max_bits` is {:g}, but 4 bits with their scales come to {:.2f}", max_bits, bits_with_first(0)),
          "raise `max_bits` or `block_size`");
    }
    ranked_.resize(fill_up_to(max_bits));
  }

  std::size_t most() const { return ranked_.size(); }

  Model with_first(std::size_t count) {
    auto model = narrow_;
    for (auto& each : std::span(ranked_).first(count)) {
      auto weight = narrow_.weight(each.weight);
      const auto narrow = weight.encoded.value();
      if (!each.wide) {
        auto blocks = narrow.as<Blockwise>()->blocks();
        blocks.bits = 8;
        weight.encode(std::make_shared<Blockwise>(blocks));
        each.wide = weight.encoded;
      }
      model.edit(each.weight, [&](Weight& tied) {
        if (tied.encoded && tied.encoded->encoding == narrow.encoding) tied.encoded = each.wide;
      });
    }
    return model;
  }

  double bits_with_first(std::size_t count) const {
    auto bits = narrow_bits_;
    for (const auto& each : std::span(ranked_).first(count)) bits += each.added_bits;
    return bits / elements_;
  }

 private:
  const Model& narrow_;
  std::vector<Widening> ranked_;
  double elements_ = 0;
  double narrow_bits_ = 0;
};

/// The drift need not fall with each weight, so a smaller count may do too. The one that it returns has been seen to.
std::size_t fewest_within(const WidthBudget& budget, WidthSearch& search, const Context& context) {
  const auto max_error = budget.max_error.value();
  const auto drift_with = [&](std::size_t count) {
    context.progress(std::format("trying {} in 8 bits", count_of(count, "weight")));
    const auto drift = drift_between(search.with_first(count), context.reference(), context.drift_samples(), max_error);
    context.debug(std::format("{:.2f} bits drift by {:.3g}", search.bits_with_first(count), drift.error));
    return drift.error;
  };
  auto too_few = search.fill_up_to(budget.min_bits.value_or(0));
  if (drift_with(too_few) <= max_error) return too_few;
  if (const auto least = drift_with(search.most()); least > max_error) {
    throw VerificationError(
        std::format("`max_error` is {:g}, but the drift is {:.3g} even with {:.2f} bits for each weight", max_error,
                    least, search.bits_with_first(search.most())),
        budget.max_bits ? "raise `max_error` or `max_bits`"
                        : "raise `max_error`, or leave some layers in float with `exclude`");
  }
  auto enough = search.most();
  while (enough - too_few > 1) {
    const auto middle = (too_few + enough) / 2;
    (drift_with(middle) <= max_error ? enough : too_few) = middle;
  }
  return enough;
}

}  // namespace

Model widened_within(const WidthBudget& budget, const Model& in_float, const Model& narrow,
                     const std::vector<Usage>& weights, const Samples& samples, const Context& context) {
  const auto harms = harms_of(in_float, narrow, weights, samples, context);
  Literal::Table figures;
  for (std::size_t i = 0; i < weights.size(); ++i)
    figures.emplace_back(label_of(weights[i].weight), Literal{std::sqrt(harms[i])});
  context.metric("sensitivity", {figures});

  WidthSearch search(narrow, weights, harms);
  if (budget.max_bits) search.keep_within(*budget.max_bits);
  const auto count = budget.max_error ? fewest_within(budget, search, context) : search.most();
  context.metric("bits", {search.bits_with_first(count)});
  context.info(std::format("{} of {} have 8 bits, which makes {:.2f} on average with their scales", count,
                           count_of(weights.size(), "tensor"), search.bits_with_first(count)));
  return search.with_first(count);
}

}  // namespace kiln::quantize
