#include <set>

#include <kiln/graph/kernels.hpp>
#include <kiln/parallel.hpp>
#include <kiln/support/tensors.hpp>

#include "quantizer.hpp"

namespace kiln::quantize {

Quantizer dynamic_quantizer(Model model, const EntryPoint& entry, const QuantizationScheme& scheme) {
  graph::expose_kernels(model);
  // A search for a budget asks for most weights many times.
  const auto done = std::make_shared<std::map<std::string, std::optional<Quantized>>>();
  const auto apply = [model, scheme, done](const std::vector<Usage>& chosen) {
    std::vector<Usage> fresh;
    std::ranges::copy_if(chosen, std::back_inserter(fresh),
                         [&](const Usage& usage) { return done->try_emplace(usage.weight).second; });
    for_each_in_parallel(fresh.size(), [&](std::size_t i) {
      const Weight& weight = model.weight(fresh[i].weight);
      done->at(weight.name) = Quantized(weight.effective(), {scheme.kind, fresh[i].output_axis, scheme.engine});
      release_pages(weight.value);
    });
    std::set<std::string> names;
    for (const auto& usage : chosen) names.insert(usage.weight);
    auto weights = model.weights();
    for (auto& weight : weights) {
      if (names.contains(weight.name)) weight.quantized = done->at(weight.name);
    }
    auto result = model;
    result.replace_weights(std::move(weights));
    return result;
  };
  return {model, survey(model, entry), apply};
}

}  // namespace kiln::quantize
