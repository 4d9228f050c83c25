#include <set>

#include <kiln/graph/kernels.hpp>
#include <kiln/parallel.hpp>
#include <kiln/support/tensors.hpp>

#include "quantizer.hpp"

namespace kiln::quantize {
namespace {

std::shared_ptr<const Quantization> encoding_for(const Usage& usage, Scheme scheme,
                                                 const std::map<std::string, Smoothing>& smoothing) {
  scheme.channel_axis = usage.output_axis;
  if (scheme.kind != Scheme::Kind::Smoothed) return dynamic_encoding(scheme);
  // The recurrent kernels round their own activations, to 7 bits.
  if (usage.kind != "Linear" && usage.kind != "Embedding")
    return dynamic_encoding({Scheme::Kind::Int8PerChannel, usage.output_axis, scheme.engine});
  if (smoothing.contains(usage.weight)) scheme.input_scale = smoothing.at(usage.weight).input_scale;
  return smoothed_encoding(scheme);
}

}  // namespace

Quantizer dynamic_quantizer(const Context& context, const Scheme& scheme, const Samples& samples) {
  auto model = context.model();
  graph::expose_kernels(model);
  const auto usages = survey(model, context.entry_point(), Form::Kernels);
  // A table that is also a head is stored once for both, and its lookups would suffer from smoothing.
  auto smoothable = scheme.kind == Scheme::Kind::Smoothed ? usages : std::vector<Usage>();
  std::erase_if(smoothable, [&](const Usage& usage) { return is_table_and_head(usage, usages, model); });
  const auto smoothing = find_smoothing(model, smoothable, samples, context);
  // A search for a budget asks for most weights many times.
  const auto done = std::make_shared<std::map<std::string, std::optional<Encoded>>>();
  const auto apply = [model, usages, scheme, smoothing, done](const std::vector<Usage>& chosen) {
    std::vector<Usage> fresh;
    std::ranges::copy_if(chosen, std::back_inserter(fresh),
                         [&](const Usage& usage) { return done->try_emplace(usage.weight).second; });
    for_each_in_parallel(fresh.size(), [&](std::size_t i) {
      auto weight = model.weight(fresh[i].weight);
      weight.encode(encoding_for(fresh[i], scheme, smoothing));
      done->at(weight.name) = weight.encoded;
      release_pages(weight.value);
    });
    std::set<std::string> names;
    for (const auto& usage : chosen) names.insert(usage.weight);
    auto weights = model.weights();
    for (auto& weight : weights) {
      if (names.contains(weight.name)) weight.encoded = done->at(weight.name);
    }
    for (const auto& usage : chosen) {
      if (smoothing.contains(usage.weight))
        correct_bias(weights, usage, usages, smoothing.at(usage.weight).input_means);
    }
    auto result = model;
    result.replace_weights(std::move(weights));
    return result;
  };
  return {model, usages, apply};
}

}  // namespace kiln::quantize
