#include "verify.hpp"

#include <algorithm>
#include <format>
#include <span>

namespace kiln::save {
namespace {

/// Runs of states that must all compute what the first does.
std::vector<std::span<const State>> stretches(const std::vector<State>& history) {
  std::vector<std::span<const State>> found;
  for (auto start = history.begin(); start != history.end();) {
    const auto end =
        std::find_if(start + 1, history.end(), [](const State& state) { return state.effect != Effect::Preserves; });
    found.emplace_back(start, end);
    start = end;
  }
  return found;
}

std::optional<std::string> difference(const Model& actual, const Model& expected, const Example& example,
                                      double tolerance) {
  const auto wanted = expected.run(example);
  try {
    const auto distance = measure(actual.run(example), wanted);
    return distance.within(tolerance) ? std::nullopt : std::optional(distance.describe(tolerance));
  } catch (const std::exception& error) {
    return "the model now fails: " + explain(error);
  }
}

/// The states between are run only now, after a failure, to name the stage.
void blame_a_stage(std::span<const State> stretch, const Example& example, double tolerance) {
  for (const auto& state : stretch.subspan(1)) {
    if (const auto how = difference(state.model, stretch.front().model, example, tolerance)) {
      throw VerificationError(std::format("stage `{}` declares that it preserves the outputs, but changed them {}: {}",
                                          state.stage, example.where(), *how),
                              "if that is intended, the stage must declare that it approximates or redefines them");
    }
  }
}

void verify_stretch(const Context& context, std::span<const State> stretch, double tolerance) {
  for (const auto& example : context.examples().all()) {
    if (stretch.size() > 1 && difference(stretch.back().model, stretch.front().model, example, tolerance))
      blame_a_stage(stretch, example, tolerance);
  }
}

/// The error that the stages which reduce precision added, each measured from the state before it.
std::optional<double> rounding_error(const std::vector<State>& history, const Examples& examples) {
  std::optional<double> total;
  for (std::size_t i = 1; i < history.size(); ++i) {
    if (!history[i].reduces_precision) continue;
    Distance added;
    for (const auto& example : examples.all())
      added.include(measure(history[i].model.run(example), history[i - 1].model.run(example)));
    total = total.value_or(0) + (added.mismatch.empty() ? added.error : 0);
  }
  return total;
}

bool has_half_weights(const Model& model) {
  return std::ranges::any_of(
      model.weights(), [](const Weight& weight) { return at::isReducedFloatingType(weight.value.scalar_type()); });
}

/// Outputs with only their shapes, their types and the places of their NaNs and infinities left.
Leaves structure_of(const c10::IValue& outputs) {
  auto leaves = flatten(outputs);
  for (auto& [name, value] : leaves)
    value =
        value.isTensor() ? c10::IValue(value.toTensor().masked_fill(value.toTensor().isfinite(), 0)) : value.tagKind();
  return leaves;
}

std::string first_difference(const Artifact& artifact, const Example& example, double bound) {
  try {
    const auto place = artifact.first_difference(example, bound);
    return place.empty() ? "" : "\n  the first value that differs is that of " + place;
  } catch (const std::exception&) {
    return "";  // The file fails to run, and its runtime has said where.
  }
}

}  // namespace

const Model& intended_model(const Context& context) { return stretches(context.history()).back().front().model; }

Verdict verify_outputs(const Context& context, const Artifact& artifact, double tolerance) {
  const auto all = stretches(context.history());
  for (const auto& earlier : all | std::views::take(all.size() - 1)) verify_stretch(context, earlier, tolerance);

  const Model& model = intended_model(context);
  const Examples& examples = artifact.examples() ? *artifact.examples() : context.examples();
  const auto rounding = artifact.computes_as_libtorch() ? std::nullopt : rounding_error(context.history(), examples);
  const auto bound = std::max(tolerance, 2 * rounding.value_or(0));
  const auto is_random = [&](const Example& example) { return model.is_random(example); };
  const bool is_comparable = artifact.computes_as_libtorch() || std::ranges::none_of(examples.all(), is_random);

  Distance worst;
  Distance own_drift;
  for (const auto& example : examples.all()) {
    context.progress("verifying " + example.where(), &example - examples.all().data(), examples.all().size());
    const auto expected = model.run(example);
    c10::IValue actual;
    Distance distance;
    try {
      actual = artifact.run(context.model().arguments(example));
      distance = is_comparable ? measure(actual, expected) : measure(structure_of(actual), structure_of(expected));
    } catch (const std::exception& error) {
      distance = {.error = std::numeric_limits<double>::infinity(), .mismatch = "it fails: " + explain(error)};
    }
    // Other rounding may tip an integer output, so the gates judge those.
    if (rounding ? distance.error > bound : !distance.within(bound)) {
      blame_a_stage(all.back(), example, tolerance);
      throw VerificationError(
          std::format("the written file differs from the model {}: {}{}", example.where(), distance.describe(bound),
                      is_comparable ? first_difference(artifact, example, bound) : ""),
          rounding || artifact.computes_as_libtorch() || !has_half_weights(model)
              ? ""
              : "the model file is in half precision, which each runtime rounds in its own way: capture it in float32 "
                "and add `amp-init`, or set `tolerance`");
    }
    worst.include(distance);
    if (rounding && is_comparable) own_drift.include(measure(actual, context.reference().run(example)));
  }
  if (!is_comparable) return {std::nullopt, context.drift()};
  return {worst, rounding ? own_drift : context.drift()};
}

void verify_weights(const Context& context, const Artifact& artifact) {
  const auto read_back = artifact.weights();
  const std::map<std::string, at::Tensor> stored(read_back.begin(), read_back.end());
  const auto expected = state_dict(context.model());
  for (const auto& [name, tensor] : expected) {
    if (!stored.contains(name) || !same_bits(stored.at(name), tensor))
      throw VerificationError(std::format("the written file does not hold `{}` as the model does", name));
  }
  if (stored.size() != expected.size())
    throw VerificationError("the written file holds weights that the model does not");
}

void verify_history(const Context& context, double tolerance) {
  for (const auto& stretch : stretches(context.history())) {
    if (stretch.size() > 1) verify_stretch(context, stretch, tolerance);
  }
}

}  // namespace kiln::save
