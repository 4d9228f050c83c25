#include "health.hpp"

#include <algorithm>
#include <ranges>
#include <set>

namespace kiln::save {
namespace {

bool is_strided_tensor(const c10::IValue& leaf) {
  return leaf.isTensor() && leaf.toTensor().layout() == at::kStrided && !leaf.toTensor().is_nested();
}

bool is_only_nan(const c10::IValue& leaf) {
  return is_strided_tensor(leaf) && leaf.toTensor().is_floating_point() && !all_finite(leaf.toTensor()) &&
         leaf.toTensor().isnan().all().item<bool>();
}

/// Whether two runs differ where their outputs overlap, which shows without a third that the inputs matter.
bool differ_in_overlap(const Leaves& first, const Leaves& second) {
  for (std::size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    if (!is_strided_tensor(first[i].second) || !is_strided_tensor(second[i].second)) continue;
    auto a = first[i].second.toTensor();
    auto b = second[i].second.toTensor();
    if (a.dim() != b.dim()) continue;
    for (std::int64_t axis = 0; axis < a.dim(); ++axis) {
      a = a.slice(axis, 0, b.size(axis));
      b = b.slice(axis, 0, a.size(axis));
    }
    if (!measure(a, b).within(default_tolerance)) return true;
  }
  return false;
}

/// A value that is not finite somewhere.
struct Flaw {
  enum class Kind : std::uint8_t { Infinity, SomeNan, OnlyNan };

  std::string value;
  Kind kind{};

  std::string describe() const {
    return value + (kind == Kind::Infinity ? " has infinity" : kind == Kind::SomeNan ? " has NaN" : " is only NaN");
  }
  auto operator<=>(const Flaw&) const = default;
};

/// A model's outputs and, where some are decisions, the last floating-point values before those.
class Checkup {
 public:
  Checkup(const Model& model, const Examples& examples) : model_(model), examples_(examples) {
    const auto outputs = flatten(model.run(examples.all().front()));
    if (std::ranges::any_of(outputs, [](const auto& leaf) { return is_discrete(leaf.second); }))
      undecided_ = before_decisions(model);
  }

  std::set<Flaw> non_finite() const {
    std::set<Flaw> flaws;
    std::set<std::string> with_numbers;
    for (const auto& example : examples_.all()) {
      for (const auto& [name, leaf] : values_at(example)) {
        if (!is_only_nan(leaf)) with_numbers.insert(name);
        if (!is_strided_tensor(leaf) || !leaf.toTensor().is_floating_point() || all_finite(leaf.toTensor())) continue;
        flaws.insert({name, leaf.toTensor().isnan().any().item<bool>() ? Flaw::Kind::SomeNan : Flaw::Kind::Infinity});
      }
    }
    // A captured model with NaN in some places does not excuse NaN in all.
    for (const auto& [name, leaf] : values_at(examples_.all().front())) {
      if (!with_numbers.contains(name)) flaws.insert({name, Flaw::Kind::OnlyNan});
    }
    return flaws;
  }

  bool ignores_inputs() const {
    const auto& all = examples_.all();
    const auto first = values_at(all.front());
    const auto differs = [&](const Example& example) { return differ_in_overlap(first, values_at(example)); };
    if (std::ranges::any_of(all | std::views::drop(1), differs)) return false;
    try {
      const auto other = with_other_values();
      return other && measure(values_at(*other), first).within(0);
    } catch (const std::exception&) {
      return false;  // The model tells the inputs apart, if only by rejecting one.
    }
  }

  /// The floating-point outputs that are just the same for other inputs.
  Names constant_outputs() const {
    const auto& all = examples_.all();
    const auto first = flatten(model_.run(all.front()));
    if (first.size() < 2) return {};  // `ignores_inputs` has judged it.
    std::set<std::size_t> suspects;
    const bool decides = undecided_ && !flatten(undecided_->run(all.front())).empty();
    for (std::size_t i = 0; i < first.size(); ++i) {
      const auto& leaf = first[i].second;
      // A decision may well fall the same way twice.
      if (is_strided_tensor(leaf) && leaf.toTensor().is_floating_point() && leaf.toTensor().numel() > 0 &&
          !(decides && is_discrete(leaf)))
        suspects.insert(i);
    }
    const auto clear_by = [&](const Example& example) {
      const auto other = flatten(model_.run(example));
      std::erase_if(suspects,
                    [&](std::size_t i) { return i >= other.size() || differ_in_overlap({first[i]}, {other[i]}); });
    };
    for (const auto& example : all | std::views::drop(1)) clear_by(example);
    if (suspects.empty()) return {};
    try {
      const auto other = with_other_values();
      if (!other) return {};
      const auto values = flatten(model_.run(*other));
      Names constant;
      for (const auto i : suspects) {
        if (measure(values.at(i).second, first[i].second).within(0)) constant.push_back(first[i].first);
      }
      return constant;
    } catch (const std::exception&) {
      return {};
    }
  }

 private:
  std::optional<Example> with_other_values() const {
    const auto other = examples_.with_other_values();
    return other ? other : variation_of(examples_.without_dummies(), 0);
  }

  Leaves values_at(const Example& example) const {
    auto values = flatten(model_.run(example));
    if (!undecided_) return values;
    for (const auto& [name, leaf] : flatten(undecided_->run(example)))
      values.emplace_back("what goes into a last decision", leaf);
    return values;
  }

  const Model& model_;
  const Examples& examples_;
  std::optional<Model> undecided_;
};

/// Nothing if the model file cannot be run with its own weights, as when it has none.
std::optional<bool> ask_captured(const Context& context, const std::function<bool(const Checkup&)>& question) {
  const Model* captured = context.find(captured_model);
  if (!captured || std::ranges::any_of(captured->weights(), [](const Weight& each) { return each.value.is_meta(); }))
    return std::nullopt;
  try {
    return question(Checkup(*captured, context.examples()));
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

void require_healthy(const Context& context, const Model& model) {
  const Checkup checkup(model, context.examples());
  for (const auto& flaw : checkup.non_finite()) {
    const bool may_be_a_mask = flaw.kind == Flaw::Kind::Infinity;
    if (!ask_captured(context, [&](const Checkup& other) {
           return other.non_finite().contains(flaw);
         }).value_or(may_be_a_mask)) {
      throw VerificationError(flaw.describe() + " on the example inputs, unlike that of the captured model",
                              "the checkpoint may be damaged or diverged: export another; if only generated inputs "
                              "cause this, give real ones with `file`");
    }
    if (may_be_a_mask) continue;
    context.warn(flaw.describe() + " on the example inputs, as in the captured model: give real inputs with `file`");
  }
  if (!checkup.ignores_inputs()) return;
  if (!ask_captured(context, &Checkup::ignores_inputs).value_or(false)) {
    throw VerificationError("the outputs do not depend on the inputs, where those of the captured model do",
                            "the weights may be zeroed or collapsed: export another checkpoint, or compress less; if "
                            "only generated inputs cause this, give real ones with `file`");
  }
  context.warn(
      "the outputs do not depend on the inputs, as in the captured model, so verifying them shows little: check the "
      "example inputs");
}

void require_some_number(const Context& context) {
  for (const auto& example : context.examples().all()) {
    const auto outputs = flatten(context.reference().run(example));
    if (outputs.empty() || !std::ranges::all_of(outputs | std::views::values, is_only_nan)) return;
  }
  throw VerificationError("the model gives only NaN on the example inputs, so they can verify nothing",
                          "give each [[input]] real data with `file`, or a `range` that the model takes");
}

void require_each_output_alive(const Context& context, const Model& model) {
  for (const auto& name : Checkup(model, context.examples()).constant_outputs()) {
    const auto shares_it = [&](const Checkup& other) { return std::ranges::count(other.constant_outputs(), name) > 0; };
    if (ask_captured(context, shares_it).value_or(true)) continue;
    throw VerificationError(name + " does not depend on the inputs, where that of the captured model does",
                            "its layers may be zeroed or collapsed: export another checkpoint, or compress less; if "
                            "that is meant, state a gate such as `max_error` of `save`");
  }
}

}  // namespace kiln::save
