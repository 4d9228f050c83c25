#include "average.hpp"

#include <format>
#include <set>

#include <kiln/support/streaming.hpp>

#include "bind.hpp"

namespace kiln::load_checkpoint {
namespace {

/// One checkpoint's part in an average.
struct Term {
  std::string source;
  const Reading* reading;
};

std::set<std::string> keys_of(const Reading& reading) {
  std::set<std::string> keys;
  for (const auto& [name, recipe] : reading.recipes) keys.insert(recipe.keys.begin(), recipe.keys.end());
  return keys;
}

void require_same_keys(const Term& one, const Term& other) {
  Names unshared;
  std::ranges::set_symmetric_difference(keys_of(*one.reading), keys_of(*other.reading), std::back_inserter(unshared));
  if (unshared.empty()) return;
  throw Error(std::format("{} and {} cannot be averaged, since only one has {}", one.source, other.source,
                          list_names(unshared, 4)),
              "list checkpoints that were saved in the same way");
}

at::Tensor mean_of(const std::vector<Term>& terms, const std::string& key, at::ScalarType dtype) {
  const auto stored = [&](const Term& term) { return binding::follow({{key}}, term.reading->stored); };
  auto last = stored(terms.back());
  if (!last.is_floating_point() && !last.is_complex()) return last;
  auto sum = at::zeros(last.sizes(), last.is_complex() ? at::kComplexDouble : at::kDouble);
  for (const auto& term : terms) {
    const auto value = stored(term);
    if (value.sizes() != last.sizes()) {
      throw Error(std::format("`{}` is {} in {} and {} in {}", key, format_shape(value.sizes()), term.source,
                              format_shape(last.sizes()), terms.back().source),
                  "list checkpoints that were saved in the same way");
    }
    sum.add_(value.to(sum.scalar_type()));
    release_pages(value);
  }
  return sum.div_(std::ssize(terms)).to(at::promote_types(dtype, last.is_complex() ? at::kComplexFloat : at::kFloat));
}

void bind_mean(Model& model, const std::vector<Term>& terms) {
  auto mean = *terms.back().reading;
  std::map<std::string, Datum> tensors;
  if (terms.size() > 1) {
    for (const auto& term : terms) require_same_keys(term, terms.back());
    for (const auto& [name, recipe] : mean.recipes) {
      for (const auto& key : recipe.keys)
        mean.stored[key] =
            &(tensors[key] = Datum{set_aside(mean_of(terms, key, model.weight(name).value.scalar_type()))});
    }
  }
  bind_weights(model, mean);
}

}  // namespace

void bind_average(Model& model, const std::deque<Checkpoint>& checkpoints) {
  std::vector<Term> whole;
  std::vector<Term> overlays;
  for (const auto& each : checkpoints) {
    whole.push_back({display(each.path()), &each.reading()});
    if (const auto& overlay = each.overlay()) overlays.push_back({display(each.path()), &*overlay});
  }
  bind_mean(model, whole);
  if (!overlays.empty()) bind_mean(model, overlays);
}

}  // namespace kiln::load_checkpoint
