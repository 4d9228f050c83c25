#include <algorithm>
#include <format>

#include <torch/csrc/jit/passes/remove_mutation.h>

#include <kiln/graph/kernels.hpp>
#include <kiln/kiln.hpp>

#include "fold_norms.hpp"
#include "quantizer.hpp"

namespace kiln::quantize {
namespace {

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
  model = with_norms_folded(model, example);

  // The rounding that follows is meant to move the outputs, and would hide a fault of these steps.
  constexpr double tolerance = 1e-3;
  const auto moved =
      selection_in(model, {}) == kiln::Selection::None
          ? measure(model.run(example), context.model().run(example))
          : measure_following(transcript_of(model, example), context.model(), example, Closeness::Overall);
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

}  // namespace

Quantizer static_quantizer(const Context& context, const StaticOptions& options, const Samples& data) {
  constexpr std::int64_t batches_for_outliers = 4;
  const auto model = prepared(context);
  const auto smoothing =
      find_smoothing(model, options.smooths ? survey(model, {}, Form::Kernels) : std::vector<Usage>(),
                     data.first(batches_for_outliers), context);
  const auto calibration = calibrate(model, data, options.ranging, smoothing, context);
  const auto usages = static_usages(model, calibration);
  const auto apply = [model, usages, smoothing, calibration, options](const std::vector<Usage>& chosen) {
    auto weights = model.weights();
    std::set<std::string> between_levels;
    for (const auto& usage : chosen) {
      auto& weight = *std::ranges::find(weights, usage.weight, &Weight::name);
      const auto& engine = options.scheme.engine;
      if (const auto levels = calibration.smoothed_inputs.find(usage.weight);
          levels != calibration.smoothed_inputs.end()) {
        weight.encode(smoothed_encoding({Scheme::Kind::Smoothed, usage.output_axis, engine,
                                         smoothing.at(usage.weight).input_scale, levels->second}));
      } else {
        weight.encode(static_encoding({options.scheme.kind, usage.output_axis, engine}));
        between_levels.insert(usage.weight);
      }
      correct_bias(weights, usage, usages, calibration.input_means.at(usage.weight));
    }
    auto result = model;
    requantize_around(result, between_levels, calibration);
    result.replace_weights(std::move(weights));
    return result;
  };
  return {model, usages, apply};
}

}  // namespace kiln::quantize
