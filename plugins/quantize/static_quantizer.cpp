#include <algorithm>
#include <format>

#include <torch/csrc/jit/passes/remove_mutation.h>

#include <kiln/graph/kernels.hpp>
#include <kiln/kiln.hpp>

#include "activations.hpp"
#include "fold_norms.hpp"
#include "quantizer.hpp"

namespace kiln::quantize {
namespace {

constexpr std::int64_t calibration_batch_size = 16;

Model prepared(const Context& context) {
  if (context.model().mode() == Mode::Train)
    throw Error("static int8 is for a model in eval mode", "put a `set-mode` stage before `quantize`");
  const auto& example = context.examples().all().front();
  auto model = context.specialised(context.model());
  graph::expose_kernels(model);
  model.rewrite([](graph::Graph& graph) {
    torch::jit::RemoveTensorMutation(graph.shared_from_this(), [](graph::Node* node) {
      const auto name = graph::aten_name(node);
      return name == "relu_" || name == "relu6_" || name == "hardtanh_" || name == "add_";
    });
  });
  model = with_norms_folded(model);

  // The rounding that follows is meant to move the outputs, and would hide a fault of these steps.
  constexpr double tolerance = 1e-3;
  const auto moved = measure(model.run(example), context.model().run(example));
  if (!context.is_approximate() && moved.error > tolerance)
    throw VerificationError("folding the batch norms changed the outputs: " + moved.describe(tolerance));
  return model;
}

std::vector<Usage> static_usages(const Model& model, const Calibration& calibration) {
  std::map<std::string, Usage> usages;
  const auto method = graph::of(model, {});
  const auto all = graph::nodes(*method);
  for (graph::Node* node : all) {
    const auto name = graph::attribute_read_by(node);
    const Weight* weight = model.find_weight(name.value_or(""));
    if (!weight || !weight->is_parameter || weight->value.dim() < 2) continue;
    for (graph::Node* consumer : graph::consumers_of(node->output())) {
      auto& usage = usages.try_emplace(weight->name, Usage{.weight = weight->name}).first->second;
      const auto call = match_static_call(consumer, model);
      const std::size_t position = std::ranges::find(all, consumer) - all.begin();
      if (!call || call->weight != weight->name || (!usage.kind.empty() && usage.output_axis != call->output_axis)) {
        usage.obstacle = std::format("`{}` has no static int8 form for them", consumer->kind().toQualString());
        continue;
      }
      if (!calibration.levels.contains({position, false}) || !calibration.levels.contains({position, true}))
        usage.obstacle = "the calibration data does not reach them with finite values";
      usage.kind = call->stride.empty() ? "Linear" : std::format("Conv{}d", call->stride.size());
      usage.output_axis = call->output_axis;
      usage.bias = call->bias;
    }
  }
  return in_order_of_weights(model, usages);
}

/// Rounding a weight shifts the mean of its layer's outputs. The bias takes that back.
at::Tensor corrected_bias(const Weight& bias, const Weight& rounded, std::int64_t output_axis,
                          const at::Tensor& input_means) {
  const auto errors = (rounded.masked_value() - rounded.effective()).transpose(0, output_axis).to(at::kDouble);
  const auto groups = input_means.size(0) / errors.size(1);
  const auto by_input = errors.reshape({groups, errors.size(0) / groups, errors.size(1), -1}).sum(3);
  return (bias.value + (by_input * input_means.view({groups, 1, -1})).sum(2).flatten()).to(bias.value.scalar_type());
}

}  // namespace

Quantizer static_quantizer(const Context& context, const StaticOptions& options) {
  const auto model = prepared(context);
  const Dataset data(options.source, options.calibration, context.files(), context.examples(), "labels",
                     calibration_batch_size);
  const auto calibration = calibrate(model, data, options.percentile, context);
  context.info(std::format("calibrated on the {} of {}", count_of(data.rows(), "row"), display(options.calibration)));

  const auto usages = static_usages(model, calibration);
  const auto apply = [model, usages, calibration, scheme = options.scheme](const std::vector<Usage>& chosen) {
    auto weights = model.weights();
    std::set<std::string> names;
    for (const auto& usage : chosen) {
      auto& weight = *std::ranges::find(weights, *names.insert(usage.weight).first, &Weight::name);
      weight.encode(static_encoding({scheme.kind, usage.output_axis, scheme.engine}));
      const auto bias = std::ranges::find(weights, usage.bias, &Weight::name);
      const bool is_its_own = bias != weights.end() && std::ranges::count(weights, bias->tie, &Weight::tie) == 1 &&
                              std::ranges::count(usages, usage.bias, &Usage::bias) == 1;
      if (is_its_own)
        bias->value = corrected_bias(*bias, weight, usage.output_axis, calibration.input_means.at(usage.weight));
    }
    auto result = model;
    requantize_around(result, names, calibration);
    result.replace_weights(std::move(weights));
    return result;
  };
  return {model, usages, apply};
}

}  // namespace kiln::quantize
