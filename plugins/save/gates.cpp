#include "gates.hpp"

#include <algorithm>
#include <format>

#include "verify.hpp"

namespace kiln::save {
namespace {

constexpr double drift_worth_a_warning = 0.1;
constexpr double agreement_worth_a_warning = 0.9;

/// Whether two runs differ where their outputs overlap, which shows without a third that the inputs matter.
bool differ_in_overlap(const Leaves& first, const Leaves& second) {
  for (std::size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    if (!first[i].second.isTensor() || !second[i].second.isTensor()) continue;
    auto a = first[i].second.toTensor();
    auto b = second[i].second.toTensor();
    if (a.dim() != b.dim() || a.is_nested() || a.layout() != at::kStrided) continue;
    for (std::int64_t axis = 0; axis < a.dim(); ++axis) {
      a = a.slice(axis, 0, b.size(axis));
      b = b.slice(axis, 0, a.size(axis));
    }
    if (!measure(a, b).within(default_tolerance)) return true;
  }
  return false;
}

}  // namespace

void gate_drift(const Context& context, const Distance& drift, const Bounds& bounds) {
  if (bounds.max_error && drift.error > *bounds.max_error) {
    throw VerificationError(drift.mismatch.empty()
                                ? std::format("the drift from the reference is {:.3g}, and `max_error` is {:g}",
                                              drift.error, *bounds.max_error)
                                : "the drift from the reference is beyond any `max_error`: " + drift.mismatch,
                            "compress less, or leave the most sensitive layers out");
  }
  const auto agreement = drift.mismatch.empty() ? drift.agreement.value_or(1) : 0;
  if (bounds.min_agreement && agreement < *bounds.min_agreement) {
    throw VerificationError(
        std::format("a share of {:.4g} of the integer outputs agrees with the reference, and `min_agreement` is {:g}",
                    agreement, *bounds.min_agreement),
        "compress less, or leave the most sensitive layers out");
  }
  if (bounds.min_agreement && context.is_approximate() && !drift.agreement) {
    context.warn("`min_agreement` gates nothing, since no output is an integer; `max_error` gates the others");
  }
  if (!bounds.max_error && drift.error > drift_worth_a_warning) {
    context.warn(std::format("the drift from the reference is large, {:.3g}, and nothing gates it: set `max_error`",
                             drift.error));
  }
  if (!bounds.min_agreement && drift.agreement.value_or(1) < agreement_worth_a_warning) {
    context.warn(std::format(
        "only {:.3g}% of the integer outputs agree with the reference, and nothing gates that: set `min_agreement`",
        100 * agreement));
  }
}

void warn_of_odd_outputs(const Context& context) {
  const Model& model = intended_model(context);
  const auto& examples = context.examples().all();
  const auto outputs = flatten(model.run(examples.front()));
  if (model.mode() == Mode::Eval && model.is_random(examples.front())) {
    context.warn("the model is still random in eval mode");
  }
  for (const auto& [name, value] : outputs) {
    if (value.isTensor() && value.toTensor().layout() == at::kStrided && !value.toTensor().is_nested() &&
        value.toTensor().isnan().any().item<bool>()) {
      context.warn(name +
                   " has NaN on the example inputs, which verification can only match by position: give real inputs "
                   "with `file`");
    }
  }
  if (examples.size() > 1 && differ_in_overlap(outputs, flatten(model.run(examples[1])))) return;
  try {
    const auto other = context.examples().with_other_values();
    if (!other || !measure(flatten(model.run(*other)), outputs).within(0)) return;
  } catch (const std::exception&) {
    return;  // The model tells the inputs apart, if only by rejecting one.
  }
  context.warn(
      "the outputs do not depend on the inputs, so verifying them shows little: check the weights and the example "
      "inputs");
}

}  // namespace kiln::save
