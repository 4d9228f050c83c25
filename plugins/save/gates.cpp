#include "gates.hpp"

#include <algorithm>
#include <format>

#include "worst_layers.hpp"

namespace kiln::save {
namespace {

constexpr double default_min_agreement = 0.9;

bool has_integer_outputs(const Context& context) {
  const auto outputs = context.reference().run(context.examples().all().front());
  return measure(outputs, outputs).agreement.has_value();
}

bool has_float_values(const Context& context) {
  const auto has_any = [&](const Model& model) {
    return std::ranges::any_of(flatten(model.run(context.examples().all().front())), [](const auto& leaf) {
      const c10::IValue& value = leaf.second;
      return value.isTensor() ? !at::isIntegralType(value.toTensor().scalar_type(), /*includeBool=*/true)
                              : value.isDouble();
    });
  };
  return has_any(context.reference()) || has_any(before_decisions(context.reference()));
}

bool is_set(const Context& context, const Slot<bool>& slot) { return context.find(slot) && *context.find(slot); }

[[noreturn]] void refuse_drift(const Context& context, const std::string& cause, const char* more_ways = "") {
  const auto layers = worst_layers(context);
  throw VerificationError(cause + (layers.empty() ? "" : "\n  the layers that add the most are " + list_names(layers)),
                          std::string("compress less, or leave the most sensitive layers out") + more_ways);
}

void gate_by_default(const Context& context, const Distance& drift) {
  constexpr auto ways =
      ", as `max_error` of `quantize` does; or state what is acceptable, with `max_error` or `min_agreement` of `save` "
      "or with a threshold in `evaluate`";
  if (!drift.mismatch.empty()) refuse_drift(context, "the model has left the reference: " + drift.mismatch, ways);
  if (drift.error > default_max_error) {
    refuse_drift(context,
                 std::format("the drift from the reference is {:.3g}, and with no gate stated it may be at most {:g}",
                             drift.error, default_max_error),
                 ways);
  }
}

/// Near ties tip either way, so integers count only where no floating-point values could be compared.
void gate_integers_by_default(const Context& context, const Distance& drift) {
  if (drift.error > 0 || drift.agreement.value_or(1) >= default_min_agreement) return;
  refuse_drift(
      context,
      std::format("only {:.3g}% of the integer outputs agree with the reference", 100 * drift.agreement.value_or(1)),
      "; or state what is acceptable, with `min_agreement` of `save` or with a threshold in `evaluate`");
}

}  // namespace

Bounds applicable(Bounds bounds, const Context& context) {
  if (bounds.min_agreement && !has_integer_outputs(context)) bounds.min_agreement.reset();
  if (bounds.max_error && !has_float_values(context)) bounds.max_error.reset();
  return bounds;
}

bool is_gate_stated(const Context& context, const Bounds& bounds) {
  return bounds.max_error || bounds.min_agreement || is_set(context, drift_is_bounded) ||
         is_set(context, is_gated_on_data);
}

void gate_drift(const Context& context, const Distance& drift, const Bounds& bounds) {
  if (bounds.min_agreement && !has_integer_outputs(context))
    throw Error("`min_agreement` can gate nothing, since no output is an integer or text", "use `max_error`");
  if (bounds.max_error && !has_float_values(context)) {
    throw Error("`max_error` can gate nothing, since no output is a floating-point value or a decision about one",
                "use `min_agreement`");
  }
  if (bounds.max_error && drift.error > *bounds.max_error) {
    refuse_drift(context, drift.mismatch.empty()
                              ? std::format("the drift from the reference is {:.3g}, and `max_error` is {:g}",
                                            drift.error, *bounds.max_error)
                              : "the drift from the reference is beyond any `max_error`: " + drift.mismatch);
  }
  const auto agreement = drift.mismatch.empty() ? drift.agreement.value_or(1) : 0;
  if (bounds.min_agreement && agreement < *bounds.min_agreement) {
    refuse_drift(
        context,
        std::format("a share of {:.4g} of the integer outputs agrees with the reference, and `min_agreement` is {:g}",
                    agreement, *bounds.min_agreement));
  }
  if (!is_gate_stated(context, bounds)) gate_by_default(context, drift);
  if (!bounds.min_agreement && !is_set(context, is_gated_on_data)) gate_integers_by_default(context, drift);
}

}  // namespace kiln::save
