#include "verify.hpp"

#include <algorithm>
#include <format>
#include <span>

#include <kiln/graph/encoding.hpp>

#include "draws.hpp"
#include "rounding.hpp"
#include "selecting.hpp"

namespace kiln::save {
namespace {

/// A tolerance below the default asks for more than rounding allows, so it gets no second opinion.
bool is_rounding(const Context& context, const c10::IValue& outputs, const Model& model, const Example& example,
                 const Examples& examples, double tolerance) {
  if (tolerance < default_tolerance ||
      !differs_only_by_rounding(outputs, model, example, examples.all().front(), tolerance))
    return false;
  context.info(std::format("{}, {}; that is no more than the model's own rounding", example.where(),
                           measure(outputs, model.run(example)).describe(tolerance)));
  return true;
}

std::vector<Example> with_extremes(const Examples& examples) {
  auto all = examples.all();
  std::ranges::copy(examples.extremes(), std::back_inserter(all));
  return all;
}

std::optional<std::string> difference(const Context& context, const Model& actual, const Model& expected,
                                      const Example& example, double tolerance) {
  const auto wanted = expected.run(example);
  try {
    const auto distance = measure(actual.run(example), wanted);
    if (distance.within(tolerance) ||
        is_rounding(context, actual.run(example), expected, example, context.examples(), tolerance))
      return std::nullopt;
    const auto followed = Selecting(expected, example.entry)
                              .distance(
                                  actual.run(example), example, [&] { return transcript_of(actual, example); },
                                  Closeness::OfEachValue, tolerance);
    if (followed && followed->within(tolerance)) return std::nullopt;
    return distance.describe(tolerance);
  } catch (const std::exception& error) {
    return "the model now fails: " + explain(error);
  }
}

/// The states between are run only now, after a failure, to name the stage.
void blame_a_stage(const Context& context, std::span<const State> stretch, const Example& example, double tolerance) {
  for (const auto& state : stretch.subspan(1)) {
    if (const auto how = difference(context, state.model, stretch.front().model, example, tolerance)) {
      throw VerificationError(std::format("stage `{}` declares that it preserves the outputs, but changed them {}: {}",
                                          state.stage, example.where(), *how),
                              "if that is intended, the stage must declare that it approximates or redefines them");
    }
  }
}

void verify_stretch(const Context& context, std::span<const State> stretch, double tolerance) {
  if (stretch.size() < 2) return;
  for (const auto& example : with_extremes(context.examples())) {
    if (difference(context, stretch.back().model, stretch.front().model, example, tolerance))
      blame_a_stage(context, stretch, example, tolerance);
  }
}

/// Whether a stage has encoded weights that no kernel takes. LibTorch then computes exactly with their decoded values,
/// so whatever the stage declares, it has added no rounding that another runtime could do differently.
bool has_only_encoded(const Model& after, const Model& before) {
  bool has_encoded = false;
  for (const auto& weight : after.weights()) {
    const Weight* old = before.find_weight(weight.name);
    if (!weight.encoded || (old && old->encoded && old->encoded->encoding == weight.encoded->encoding)) continue;
    if (weight.encoded->as<graph::Kernels>()) return false;
    has_encoded = true;
  }
  return has_encoded;
}

/// The error that rounding adds: that of each stage which reduces precision, measured from the state before it, and
/// that of the model's own operators.
std::optional<double> rounding_error(const Context& context, const Artifact& artifact,
                                     std::span<const Example> examples) {
  std::optional<double> total;
  const auto add = [&](const Model& one, const Model& other) {
    Distance added;
    const bool selects_rows = selection_in(other, context.entry_point()) == Selection::Rows;
    for (const auto& example : examples) {
      added.include(selects_rows ? measure_following(transcript_of(one, example), other, example, Closeness::Overall)
                                 : measure(one.run(example), other.run(example)));
    }
    total = total.value_or(0) + (added.mismatch.empty() ? added.error : 0);
  };
  const auto& history = context.history();
  for (std::size_t i = 1; i < history.size(); ++i) {
    if (history[i].reduces_precision && !has_only_encoded(history[i].model, history[i - 1].model))
      add(history[i].model, history[i - 1].model);
  }
  if (const Model* other = artifact.unrounded_model()) add(*other, intended_model(context));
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

/// Compares an artifact with the model that it was meant to hold.
class Comparison {
 public:
  Comparison(const Context& context, const Artifact& artifact, const Examples& examples, double tolerance)
      : context_(context),
        served_(artifact),
        artifact_(artifact.in_float() ? *artifact.in_float() : artifact),
        model_(intended_model(context)),
        examples_(examples),
        tolerance_(tolerance),
        rounding_(artifact.computes_as_libtorch() ? std::nullopt : rounding_error(context, artifact, examples_.all())),
        is_comparable_(artifact.computes_as_libtorch() || std::ranges::none_of(examples_.all(), [&](const auto& each) {
                         return model_.is_random(each);
                       })) {}

  Verdict run(Generating& generating) {
    const auto all = with_extremes(examples_);
    for (std::size_t i = 0; i < all.size(); ++i) {
      context_.progress("verifying " + all[i].where(), i, all.size());
      const bool is_usual = i < examples_.all().size();
      const auto actual = compare(all[i], is_usual ? Call::Usual : Call::Extreme);
      if (actual && is_usual) generating.note(all[i], *actual);
    }
    generating.go_through(examples_, [&](const Example& step) { return compare_step(step); });
    if (!is_comparable_) return {std::nullopt, context_.drift()};
    require_something_found();
    return {worst_, drift(), !has_made_allowance_ && !selecting_.selects_rows()};
  }

  /// The example at the second sizes shows both that the file runs with these weights, and that they are in place.
  Verdict run_once() {
    const auto& example = examples_.all().back();
    context_.progress("verifying " + example.where());
    compare(example, Call::Usual);
    // Another runtime may fail on the very values of weights that only a long input reaches, such as late positions.
    if (const auto row = artifact_.computes_as_libtorch() ? std::nullopt : examples_.long_row())
      compare(*row, Call::Extreme);
    return {is_comparable_ ? std::optional(worst_) : std::nullopt, drift()};
  }

 private:
  enum class Call : std::uint8_t { Usual, Extreme, StepOfGeneration };

  Distance drift() const { return rounding_ || served_.in_float() ? own_drift() : context_.drift(); }

  std::optional<c10::IValue> compare_step(const Example& step) {
    context_.progress("generating " + step.where());
    try {
      context_.reference().run(step);
    } catch (const std::exception& error) {
      context_.warn(std::format("the model does not take a server's call {}: {}", step.where(), explain(error)));
      has_made_allowance_ = true;
      return std::nullopt;
    }
    return compare(step, Call::StepOfGeneration);
  }

  Distance distance_at(const Example& example, const c10::IValue& actual, const c10::IValue& expected) const {
    if (!is_comparable_) return measure(structure_of(actual), structure_of(expected));
    return is_decoder_ ? measure(without_padding(example, actual), without_padding(example, expected))
                       : measure(actual, expected);
  }

  std::optional<Distance> followed_distance(const Example& example, const c10::IValue& actual) {
    if (!is_comparable_ || is_decoder_) return std::nullopt;
    const auto transcribe = [&] {
      auto transcript = artifact_.transcript(example);
      lacks_transcript_ = !transcript;
      return transcript;
    };
    return selecting_.distance(actual, example, transcribe, rounding_ ? Closeness::Overall : Closeness::OfEachValue,
                               tolerance_);
  }

  bool is_own_rounding(const Example& example, const c10::IValue& actual,
                       const std::optional<Distance>& followed) const {
    if (!followed) return is_rounding(context_, actual, model_, example, examples_, tolerance_);
    if (tolerance_ < default_tolerance || !selecting_.is_rounding(*followed, example))
      return !selecting_.selects_rows() && is_rounding(context_, actual, model_, example, examples_, tolerance_);
    context_.info(std::format("{}, {}; that is no more than the model's own rounding", example.where(),
                              followed->describe(tolerance_)));
    return true;
  }

  void require_something_found() const {
    const auto is_empty = [&](const Example& example) { return finds_nothing(model_.run(example)); };
    if (!lacks_transcript_ || !selecting_.selects_rows() || !std::ranges::all_of(examples_.all(), is_empty)) return;
    throw VerificationError("the model detects nothing in the examples, and this format cannot show its scores",
                            "give an [[input]] the `file` of an image in which it detects something");
  }

  /// Gives the artifact's outputs, unless it may fail there and does.
  std::optional<c10::IValue> compare(const Example& example, Call call) {
    const bool is_usual = call == Call::Usual;
    const auto expected = expected_at(example);
    c10::IValue actual;
    try {
      actual = artifact_.run(context_.model().arguments(example));
    } catch (const std::exception& error) {
      if (call != Call::Extreme || artifact_.computes_as_libtorch())
        refuse(example, "it fails: " + explain(error), bound());
      // Another runtime cannot express all that the model does, such as a rank that depends on a size.
      context_.warn(std::format("the written file raises an error {}, where the model does not: {}", example.where(),
                                explain(error)));
      has_made_allowance_ = true;
      return std::nullopt;
    }
    auto allowed = bound();
    const auto followed = followed_distance(example, actual);
    const auto distance = followed ? *followed : distance_at(example, actual, expected);
    if (rounding_ && !is_usual && distance.error > allowed)
      allowed = std::max(allowed, 2 * rounding_error(context_, artifact_, {&example, 1}).value_or(0));
    // Other rounding may tip an integer output, so the gates judge those. But it cannot once the model has followed.
    const bool may_tip = !followed || !selecting_.selects_rows();
    const bool is_right = rounding_ ? (may_tip ? distance.error <= allowed : distance.within(allowed))
                                    : distance.within(allowed) || is_own_rounding(example, actual, followed);
    if (!is_right) refuse(example, distance.describe(allowed), allowed, !followed);
    has_made_allowance_ |= !rounding_ && !distance.within(allowed);
    if (!is_comparable_ && is_usual) {
      const auto how = difference_in_draws(model_, artifact_, example, context_.model().arguments(example), allowed);
      if (how) refuse(example, *how, allowed);
    }
    worst_.include(distance);
    return actual;
  }

  Distance own_drift() const {
    const auto drift_at = [&](const Example& call) {
      if (const auto transcript = selecting_.selects_rows() ? served_.transcript(call) : std::nullopt)
        return measure_following(*transcript, context_.reference(), call, Closeness::Overall);
      return measure(what_a_server_reads(call, served_.run(context_.model().arguments(call))),
                     what_a_server_reads(call, context_.reference().run(call)));
    };
    if (const Example* rows = context_.calibration_rows()) {
      try {
        return drift_at(*rows);
      } catch (const std::exception&) {
        return context_.drift();  // The file's sizes were fixed at others than the data has.
      }
    }
    Distance worst;
    for (const auto& example : examples_.all()) worst.include(drift_at(example));
    return worst;
  }

  c10::IValue expected_at(const Example& example) const {
    try {
      return model_.run(example);
    } catch (const std::exception& error) {
      throw VerificationError(std::format("after stage `{}` the model fails {}, where it ran before: {}",
                                          stretches(context_.history()).back().front().stage, example.where(),
                                          explain(error)));
    }
  }

  double bound() const { return std::max(tolerance_, 2 * rounding_.value_or(0)); }

  [[noreturn]] void refuse(const Example& example, const std::string& how, double allowed,
                           bool is_row_by_row = true) const {
    blame_a_stage(context_, stretches(context_.history()).back(), example, tolerance_);
    throw VerificationError(
        std::format("the written file differs from the model {}: {}{}", example.where(), how,
                    is_comparable_ && is_row_by_row ? first_difference(artifact_, example, allowed) : ""),
        rounding_ || artifact_.computes_as_libtorch() || !has_half_weights(model_)
            ? ""
            : "the model file is in half precision, which each runtime rounds in its own way: capture it in float32 "
              "and add `amp-init`, or set `tolerance`");
  }

  const Context& context_;
  const Artifact& served_;
  const Artifact& artifact_;  ///< The one whose error is measured.
  const Model& model_;
  const Examples& examples_;
  double tolerance_;
  std::optional<double> rounding_;
  bool is_comparable_;
  bool is_decoder_ = role_of(examples_) == Role::Decoder;
  Selecting selecting_{model_, context_.entry_point()};
  bool lacks_transcript_ = false;
  bool has_made_allowance_ = false;
  Distance worst_;
};

}  // namespace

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

const Model& intended_model(const Context& context) { return stretches(context.history()).back().front().model; }

void run_ahead(const Context& context) {
  try {
    for (const auto& example : with_extremes(context.examples())) intended_model(context).run(example);
  } catch (const std::exception&) {
    return;  // The comparison meets the same failure, and knows whom to blame.
  }
}

Verdict verify_outputs(const Candidate& candidate, double tolerance, Proof proof, Generating& generating) {
  const Context& context = candidate.context;
  if (proof == Proof::OfKnownGraph)
    return Comparison(context, *candidate.artifact, candidate.examples(), tolerance).run_once();
  const auto all = stretches(context.history());
  for (const auto& earlier : all | std::views::take(all.size() - 1)) verify_stretch(context, earlier, tolerance);
  return Comparison(context, *candidate.artifact, candidate.examples(), tolerance).run(generating);
}

void verify_weights(const Context& context, const Artifact& artifact) {
  const auto read_back = artifact.weights();
  const std::map<std::string, at::Tensor> stored(read_back.begin(), read_back.end());
  const auto expected = decoded_state_dict(context.model());
  for (const auto& [name, tensor] : expected) {
    if (!stored.contains(name) || !same_bits(stored.at(name), tensor))
      throw VerificationError(std::format("the written file does not hold `{}` as the model does", name));
  }
  if (stored.size() != expected.size())
    throw VerificationError("the written file holds weights that the model does not");
}

void verify_history(const Context& context, double tolerance) {
  for (const auto& stretch : stretches(context.history())) verify_stretch(context, stretch, tolerance);
}

}  // namespace kiln::save
