#include <set>

#include <kiln/graph/kernels.hpp>
#include <kiln/parallel.hpp>
#include <kiln/support/tensors.hpp>

#include "quantizer.hpp"

namespace kiln::quantize {

Quantizer dynamic_quantizer(Model model, const EntryPoint& entry, const Scheme& scheme) {
  graph::expose_kernels(model);
  // A search for a budget asks for most weights many times.
  const auto done = std::make_shared<std::map<std::string, std::optional<Encoded>>>();
  const auto apply = [model, scheme, done](const std::vector<Usage>& chosen) {
    std::vector<Usage> fresh;
    std::ranges::copy_if(chosen, std::back_inserter(fresh),
                         [&](const Usage& usage) { return done->try_emplace(usage.weight).second; });
    for_each_in_parallel(fresh.size(), [&](std::size_t i) {
      auto weight = model.weight(fresh[i].weight);
      weight.encode(dynamic_encoding({scheme.kind, fresh[i].output_axis, scheme.engine}));
      done->at(weight.name) = weight.encoded;
      release_pages(weight.value);
    });
    std::set<std::string> names;
    for (const auto& usage : chosen) names.insert(usage.weight);
    auto weights = model.weights();
    for (auto& weight : weights) {
      if (names.contains(weight.name)) weight.encoded = done->at(weight.name);
    }
    auto result = model;
    result.replace_weights(std::move(weights));
    return result;
  };
  return {model, survey(model, entry), apply};
}

}  // namespace kiln::quantize
