#include "blocks/harm.hpp"

#include <set>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <kiln/data/generation.hpp>
#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>
#include <kiln/model/values.hpp>
#include <kiln/support/streaming.hpp>

#include "linear_inputs.hpp"

namespace kiln::quantize {
namespace {

/// The likelihood of tokens that are drawn from the logits themselves.
at::Tensor drawn_likelihood(const at::Tensor& logits, const at::Generator& generator) {
  const auto logs = logits.flatten(0, -2).to(at::kFloat).log_softmax(1);
  const auto drawn = at::searchsorted(logs.detach().exp().cumsum(1), at::rand({logs.size(0), 1}, generator));
  return logs.gather(1, drawn.clamp_max(logs.size(1) - 1)).sum() / std::sqrt(logs.size(0));
}

/// The outputs in a random direction, each relative to its own size.
at::Tensor random_projection(const c10::IValue& outputs, const at::Generator& generator) {
  auto sum = at::zeros({});
  for (const auto& [name, leaf] : flatten(outputs)) {
    if (!leaf.isTensor() || !leaf.toTensor().requires_grad()) continue;
    const auto values = leaf.toTensor().to(at::kFloat).nan_to_num(0, 0, 0);
    sum = sum + (values * at::randn(values.sizes(), generator)).sum() / values.detach().norm().clamp_min(1e-30);
  }
  return sum;
}

/// The errors of different rows are independent, so their effects add up as squares.
double harm_at(const at::Tensor& gradient, const Weight& weight, std::int64_t output_axis) {
  const at::NoGradGuard no_grad;
  const auto effects = weight.effective();
  const auto exact = weight.masked_value();
  // A piece at a time, so that the largest weight is not in memory a third time.
  constexpr std::int64_t rows = 4096;
  for (std::int64_t first = 0; first < exact.size(0); first += rows) {
    effects.slice(0, first, first + rows).sub_(exact.slice(0, first, first + rows));
    release_pages(exact);
  }
  effects.mul_(gradient);
  return as_matrix(effects, output_axis).sum(1).nan_to_num().square().sum().item<double>();
}

/// A model of plain weights, which a run may write into, and of which those of these ties take gradients.
Model differentiable(Model model, const std::set<std::string>& ties) {
  auto weights = model.weights();
  std::map<std::string, at::Tensor> values;
  for (auto& weight : weights) {
    auto& value = values[weight.tie];
    if (!value.defined()) value = weight.is_parameter ? weight.effective().type_as(weight.value) : weight.value.clone();
    weight = {weight.name, weight.tie, value, weight.is_parameter, weight.is_persistent, ties.contains(weight.tie)};
  }
  model.replace_weights(std::move(weights));
  return model;
}

}  // namespace

std::vector<double> harm_of_rounding(const Model& model, const Model& rounded, const std::vector<Usage>& weights,
                                     const Samples& samples, const Context& context) {
  std::set<std::string> ties;
  for (const auto& usage : weights) ties.insert(model.weight(usage.weight).tie);
  const auto entry = model.locate(context.entry_point());
  const auto module = graph::to_module(differentiable(model, ties), entry);
  const auto attribute = [&](const std::string& name) {
    c10::IValue value = module._ivalue();
    for (const auto& part : split(name, '.')) value = value.toModule().attr(part);
    return value;
  };
  std::vector<at::Tensor> leaves;
  leaves.reserve(weights.size());
  for (const auto& usage : weights) leaves.push_back(attribute(usage.weight).toTensor());

  std::vector<double> harms(weights.size());
  // Each gradient is used up as it comes, or all of them would be as large as the model.
  for (std::size_t i = 0; i < weights.size(); ++i) {
    leaves[i].register_hook([&, i](const at::Tensor& gradient) {
      if (!gradient.defined()) return gradient;
      harms[i] += harm_at(gradient, rounded.weight(weights[i].weight), weights[i].output_axis) /
                  static_cast<double>(samples.count);
      return at::zeros({}, gradient.options()).expand_as(gradient);
    });
  }

  const PageStream stream;
  const at::AutoGradMode with_gradients(true);
  const torch::jit::GraphOptimizerEnabledGuard no_optimiser(false);
  const auto generator = at::detail::createCPUGenerator(context.seed());
  const bool is_decoder = role_of(context.examples()) == Role::Decoder;
  for (std::int64_t index = 0; index < samples.count; ++index) {
    context.progress("weighing the layers", index, samples.count);
    auto arguments = model.arguments(samples.at(index));
    for (auto& argument : arguments) argument = map_tensors(argument, [](const auto& each) { return each.clone(); });
    const auto outputs = attribute(entry.layer).toModule().get_method(entry.method)(arguments);
    const auto logits = is_decoder ? output_named(outputs, "logits") : at::Tensor();
    const auto loss = logits.defined() ? drawn_likelihood(logits, generator) : random_projection(outputs, generator);
    torch::autograd::grad({loss}, leaves, {}, false, false, /*allow_unused=*/true);
  }
  return harms;
}

}  // namespace kiln::quantize
