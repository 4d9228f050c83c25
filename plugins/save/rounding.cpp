#include "rounding.hpp"

#include <algorithm>

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/ScopeExit.h>

#include <kiln/data/outputs.hpp>
#include <kiln/graph.hpp>
#include <kiln/model/values.hpp>

namespace kiln::save {
namespace {

/// Runtimes sum in other orders, so one may round worse than another.
constexpr double rounding_margin = 2;
/// Past this, rounding would hide a fault.
constexpr double most_rounding = 0.01;
/// Where a few elements have most of the error, one run may round ten times better than the next.
constexpr std::uint64_t rounding_draws = 4;
constexpr double last_bit = 0x1p-23;
constexpr double last_bits = 0x1p-18;

/// An encoding that no kernel takes stands for plain floats.
Model decoded(Model model) {
  auto weights = model.weights();
  for (auto& weight : weights) {
    if (weight.encoded)
      weight = {.name = weight.name, .value = weight.effective(), .is_parameter = weight.is_parameter};
  }
  model.replace_weights(std::move(weights));
  return model;
}

Model with_weights(const Model& original, const TensorMap& change) {
  auto model = decoded(original);
  for (const auto& weight : std::vector(model.weights())) {
    if (!weight.is_first_of_tie()) continue;
    model.edit(weight.name, [changed = change(weight.value)](Weight& tied) { tied.set_value(changed); });
  }
  return model;
}

Leaves run_on(const Model& model, const Example& example, const TensorMap& change) {
  auto arguments = model.arguments(example);
  for (auto& argument : arguments) argument = map_tensors(argument, change);
  return flatten(model.call(example.entry, arguments));
}

at::ScalarType doubled(at::ScalarType type) {
  if (type == at::kComplexFloat) return at::kComplexDouble;
  return type == at::kFloat ? at::kDouble : type;
}

at::Tensor in_double(const at::Tensor& tensor) { return tensor.to(doubled(tensor.scalar_type())); }

void compute_in_double(graph::Graph& graph) {
  for (graph::Node* node : graph::nodes(graph)) {
    if (node->kind() == c10::prim::Constant && node->hasAttribute(c10::attr::value) &&
        node->kindOf(c10::attr::value) == torch::jit::AttributeKind::t) {
      node->t_(c10::attr::value, in_double(node->t(c10::attr::value)));
      node->output()->setType(c10::TensorType::get());
    } else if (const auto type = graph::constant_argument(node, "dtype"); type && type->isInt()) {
      const graph::Beside beside(node);
      graph::set_argument(node, "dtype", graph.insertConstant(doubled(type->toScalarType())));
    }
  }
}

/// Hands `use` the model as it would be without float32's rounding.
template <class Use>
auto in_float64(const Model& model, const Use& use) {
  auto wide = with_weights(model, in_double);
  wide.rewrite(compute_in_double);
  const auto restore = c10::make_scope_exit([old = c10::get_default_dtype()] { c10::set_default_dtype(old); });
  c10::set_default_dtype(caffe2::TypeMeta::Make<double>());
  return use(wide);
}

/// The outputs of that model, in their own types.
Leaves exact_outputs(const Model& model, const Example& example) {
  auto exact = in_float64(model, [&](const Model& wide) { return run_on(wide, example, in_double); });
  const auto own = flatten(model.run(example));
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i].second.isTensor())
      exact.at(i).second = exact.at(i).second.toTensor().to(own[i].second.toTensor().scalar_type());
  }
  return exact;
}

/// Nothing if the model does not run in float64.
std::optional<Transcript> exact_transcript(const Model& model, Example example) {
  for (auto& [name, value] : example.arguments) value = map_tensors(value, in_double);
  try {
    auto exact = in_float64(model, [&](const Model& wide) { return transcript_of(wide, example); });
    exact.outputs =
        map_tensors(exact.outputs, [](const at::Tensor& x) { return x.is_floating_point() ? x.to(at::kFloat) : x; });
    return exact;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

TensorMap nudging(double amount, std::uint64_t seed) {
  return [amount, generator = at::detail::createCPUGenerator(seed)](const at::Tensor& tensor) {
    return tensor.scalar_type() == at::kFloat ? tensor + tensor * amount * at::randn(tensor.sizes(), generator)
                                              : tensor;
  };
}

/// The outputs when each weight and input moves at random, by about this share of itself.
Leaves nudged_outputs(const Model& model, const Example& example, double amount, std::uint64_t seed = 0) {
  const auto nudge = nudging(amount, seed);
  return run_on(with_weights(model, nudge), example, nudge);
}

double root_mean_square(const at::Tensor& tensor) {
  return tensor.abs().to(at::kDouble).nan_to_num(0, 0, 0).square().mean().sqrt().item<double>();
}

/// Judges each output of one example, and makes each slow run only when an output needs it.
class Judge {
 public:
  Judge(const Model& model, const Example& example, const Example& typical)
      : model_(model), example_(example), own_(flatten(model.run(example))), typical_(flatten(model.run(typical))) {}

  bool is_as_exact(const at::Tensor& output, std::size_t index, double tolerance) {
    if (exact_.empty()) {
      exact_ = exact_outputs(model_, example_);
      rounded_ = {own_};
      for (std::uint64_t seed = 0; seed < rounding_draws; ++seed)
        rounded_.push_back(nudged_outputs(model_, example_, last_bit, seed));
    }
    const auto& exact = exact_.at(index).second.toTensor();
    double rounding = 0;
    for (const auto& run : rounded_)
      rounding = std::max(rounding, root_mean_square(run.at(index).second.toTensor() - exact));
    // An output that is all but zero, as a norm of one element is, has only rounding in it.
    const auto size = root_mean_square(exact);
    const auto usual_size = root_mean_square(typical_.at(index).second.toTensor());
    const auto allowed = std::min(rounding_margin * rounding, most_rounding * std::max(size, usual_size));
    return measure(output, exact).mismatch.empty() &&
           root_mean_square(output - exact) <= std::max(tolerance * size, allowed);
  }

  bool differs_only_at_ties(const at::Tensor& output, std::size_t index) {
    auto is_explained = output == own_.at(index).second.toTensor();
    if (is_explained.to(at::kDouble).mean().item<double>() < 1 - most_rounding) return false;
    if (tipped_.empty())
      tipped_ = {nudged_outputs(model_, example_, last_bits), nudged_outputs(model_, example_, -last_bits)};
    for (const auto& run : tipped_) is_explained |= output == run.at(index).second.toTensor();
    return is_explained.all().item<bool>();
  }

 private:
  const Model& model_;
  const Example& example_;
  Leaves own_;
  Leaves typical_;
  Leaves exact_;
  std::vector<Leaves> rounded_;
  std::vector<Leaves> tipped_;
};

}  // namespace

bool is_rounding_of_decisions(const Distance& distance, const Model& model, const Example& example,
                              Closeness closeness) {
  // A run that rounds as badly as it may, and in the other direction, is this many times as far from the model.
  constexpr double margin = rounding_margin + 1;
  const auto explains = [&](const std::optional<Transcript>& other) {
    const auto own = other ? measure_following(*other, model, example, closeness) : Distance();
    return own.mismatch.empty() && distance.error <= margin * own.error;
  };
  if (!distance.within(most_rounding)) return false;
  return explains(exact_transcript(model, example)) ||
         explains(transcript_of(with_weights(model, nudging(last_bit, 0)), example));
}

bool differs_only_by_rounding(const c10::IValue& outputs, const Model& model, const Example& example,
                              const Example& typical, double tolerance) {
  const auto is_reduced = [](const Weight& weight) {
    return (weight.encoded && weight.encoded->as<graph::Kernels>()) ||
           at::isReducedFloatingType(weight.value.scalar_type());
  };
  if (!measure(outputs, model.run(example)).mismatch.empty() || model.is_random(example) ||
      std::ranges::any_of(model.weights(), is_reduced))
    return false;
  const auto given = flatten(outputs);
  const auto own = flatten(model.run(example));
  Judge judge(model, example, typical);
  try {
    // The second opinion runs the weights as they are now, which must be those that gave the model's outputs.
    if (!measure(run_on(model, example, std::identity()), own).within(tolerance)) return false;
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (measure(given[i].second, own[i].second).within(tolerance)) continue;
      const auto& output = given[i].second.toTensor();
      const bool is_integral = at::isIntegralType(output.scalar_type(), /*includeBool=*/true);
      if (!(is_integral ? judge.differs_only_at_ties(output, i) : judge.is_as_exact(output, i, tolerance)))
        return false;
    }
    return true;
  } catch (const std::exception&) {
    return false;  // The model does not run in float64, or gives other shapes there.
  }
}

}  // namespace kiln::save
