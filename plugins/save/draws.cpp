#include "draws.hpp"

#include <algorithm>
#include <format>
#include <limits>

namespace kiln::save {
namespace {

/// If the file is right, all of its draws lie on one side of all the model's about once in 300 million times.
constexpr int draws = 16;

struct Spread {
  double nearest = std::numeric_limits<double>::infinity();
  double farthest = 0;
};

/// How far the draws of each output lie from one draw of the model.
std::vector<Spread> spreads_around(const Leaves& centre, const std::function<c10::IValue()>& draw) {
  std::vector<Spread> spreads(centre.size());
  for (int turn = 0; turn < draws; ++turn) {
    const auto drawn = flatten(draw());
    for (std::size_t i = 0; i < std::min(centre.size(), drawn.size()); ++i) {
      const auto distance = measure(Leaves{drawn[i]}, Leaves{centre[i]});
      const auto gap = std::max(distance.error, 1 - distance.agreement.value_or(1));
      spreads[i] = {std::min(spreads[i].nearest, gap), std::max(spreads[i].farthest, gap)};
    }
  }
  return spreads;
}

}  // namespace

std::optional<std::string> difference_in_draws(const Model& model, const Artifact& artifact, const Example& example,
                                               const std::vector<c10::IValue>& file_arguments, double tolerance) {
  // Unlike `run`, a prepared call does not start from the seed.
  const auto draw = [&] { return model.prepare(example.entry, model.arguments(example))(); };
  const auto centre = flatten(draw());
  const auto own = spreads_around(centre, draw);
  const auto written = spreads_around(centre, [&] { return artifact.run(file_arguments); });
  for (std::size_t i = 0; i < centre.size(); ++i) {
    if (written[i].nearest <= own[i].farthest + tolerance && own[i].nearest <= written[i].farthest + tolerance)
      continue;
    return std::format(
        "its draws of {} lie {:.3g} to {:.3g} from one of the model's, and the model's own {:.3g} to {:.3g}",
        centre[i].first, written[i].nearest, written[i].farthest, own[i].nearest, own[i].farthest);
  }
  return std::nullopt;
}

}  // namespace kiln::save
