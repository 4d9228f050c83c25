#include <kiln/kernels.hpp>

#include "quantizer.hpp"

namespace kiln::quantize {

Quantizer dynamic_quantizer(Model model, const EntryPoint& entry, const QuantizationScheme& scheme) {
  graph::expose_kernels(model);
  // A search for a budget asks for most weights many times.
  const auto done = std::make_shared<std::map<std::string, Quantized>>();
  const auto apply = [model, scheme, done](const std::vector<Usage>& chosen) {
    auto weights = model.weights();
    for (const auto& usage : chosen) {
      auto& weight = *std::ranges::find(weights, usage.weight, &Weight::name);
      if (!done->contains(weight.name))
        done->emplace(weight.name, Quantized(weight.effective(), {scheme.kind, usage.output_axis, scheme.engine}));
      weight.quantized = done->at(weight.name);
    }
    auto result = model;
    result.replace_weights(std::move(weights));
    return result;
  };
  return {model, survey(model, entry), apply};
}

}  // namespace kiln::quantize
