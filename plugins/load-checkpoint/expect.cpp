#include "expect.hpp"

#include <algorithm>
#include <format>

#include <ATen/CPUGeneratorImpl.h>

#include <kiln/model/mode.hpp>
#include <kiln/model/values.hpp>
#include <kiln/onnx/call.hpp>

namespace kiln::load_checkpoint {
namespace {

/// A tensor, number or string, or nothing for anything else.
std::optional<c10::IValue> plain_value(const Datum& datum) {
  return std::visit(
      []<class T>(const T& value) -> std::optional<c10::IValue> {
        if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string> || std::is_same_v<T, at::Tensor>)
          return value;
        return std::nullopt;
      },
      datum.value);
}

void add_inputs(const Datum& datum, const std::string& name, std::vector<NamedInput>& inputs) {
  if (const auto value = plain_value(datum))
    inputs.push_back({name, [value = *value](const c10::TypePtr&) { return value; }});
  for (const auto& [key, member] : datum.members()) add_inputs(*member, child_name(name, key), inputs);
}

void add_outputs(const Datum& datum, Leaves& outputs) {
  if (const auto value = plain_value(datum)) std::ranges::move(flatten(*value), std::back_inserter(outputs));
  auto members = datum.members();
  if (datum.as<Datum::Mapping>()) std::ranges::sort(members);
  for (const auto& [key, member] : members) add_outputs(*member, outputs);
}

/// A format without nesting spells `inputs["x"]` as the key "inputs.x".
Datum section(const Datum& record, const std::string& name, const std::string& record_name) {
  Datum::Mapping flat;
  for (const auto& [key, member] : record.members()) {
    if (key != name && is_within(key, name)) flat.entries.emplace_back(Datum{relative_name(key, name)}, *member);
  }
  return flat.entries.empty() ? record.at(name, record_name) : Datum{flat};
}

/// The inputs that `input_key` picks, or all if the record uses other names.
std::vector<NamedInput> picked(std::vector<NamedInput> inputs, const EntryPoint& entry) {
  std::erase_if(inputs, [&](const NamedInput& input) { return find(entry.fixed_arguments, input.name) != nullptr; });
  std::vector<NamedInput> found;
  for (const auto& key : entry.inputs) {
    std::ranges::copy_if(inputs, std::back_inserter(found),
                         [&](const auto& input) { return is_within(input.name, key); });
  }
  return found.empty() ? inputs : found;
}

/// What the rounding of activations adds, in a model that PyTorch has converted to int8. Its releases round ties in
/// different ways.
double own_rounding(const Model& model, const Example& example) {
  Names arguments;
  for (const auto& [name, value] : example.arguments) arguments.push_back(name);
  auto unrounded = model.specialised(example.entry, arguments);
  bool rounds = false;
  for (const auto& name : registry::names("ONNX lowerings"))
    rounds = registry::create<onnx::Lowerings>("ONNX lowerings", name)->remove_rounding(unrounded) || rounds;
  const auto distance = rounds ? measure(unrounded.run(example), model.run(example)) : Distance();
  return distance.mismatch.empty() ? distance.error : 0;
}

Leaves in_types_of(const Leaves& actual, Leaves expected) {
  for (std::size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    auto& wanted = expected[i].second;
    if (!wanted.isTensor() || !actual[i].second.isTensor() || !actual[i].second.toTensor().is_floating_point())
      continue;
    wanted = wanted.toTensor().to(actual[i].second.toTensor().scalar_type());
  }
  return expected;
}

/// The example with the last bits of each float32 moved at random.
Example nudged(Example example, std::uint64_t seed) {
  constexpr double last_bits = 0x1p-20;
  const auto generator = at::detail::createCPUGenerator(seed);
  example.id = next_example_id();
  for (auto& [name, value] : example.arguments) {
    value = map_tensors(value, [&](const at::Tensor& x) {
      return x.scalar_type() == at::kFloat ? x + x * last_bits * at::randn(x.sizes(), generator) : x;
    });
  }
  return example;
}

/// Another release or machine may break a detector's near ties the other way. The record has only its outputs, so
/// those may differ by twice as much as the model's own do when the last bits of its input change.
std::optional<double> error_beyond_ties(const Model& model, const Example& example, const Leaves& expected) {
  constexpr unsigned draws = 4;
  const auto selection = selection_in(model, example.entry);
  const auto own = flatten(model.run(example));
  // The order of a ranking is its result, unless the last bits change that too.
  const auto reorders = [&](std::uint64_t seed) {
    return !measure(flatten(model.run(nudged(example, seed))), own).within(default_tolerance);
  };
  if (selection == Selection::None ||
      (selection != Selection::Rows && std::ranges::none_of(std::views::iota(0U, draws), reorders)))
    return std::nullopt;
  const auto distance = measure_matching_rows(own, expected);
  Distance unsteady;
  for (std::uint64_t seed = 0; distance.mismatch.empty() && seed <= draws; ++seed) {
    if (distance.error <= std::max(default_tolerance, 2 * unsteady.error) &&
        1 - distance.agreement.value_or(1) <= std::min(0.5, 2 * (1 - unsteady.agreement.value_or(1))))
      return distance.error;
    unsteady.include(measure_matching_rows(own, flatten(model.run(nudged(example, seed)))));
  }
  return std::nullopt;
}

}  // namespace

double check_expectation(const Datum& record, const std::string& record_name, Model model, const EntryPoint& entry) {
  std::vector<NamedInput> inputs;
  const auto given = section(record, "inputs", record_name);
  add_inputs(given, given.as<at::Tensor>() ? "input" : "", inputs);
  Leaves expected;
  add_outputs(section(record, "outputs", record_name), expected);
  if (expected.empty()) throw Error(std::format("the `outputs` of {} hold no tensor", record_name));

  if (other_mode_evidence(model, entry, Mode::Eval)) rewrite_mode(model, Mode::Eval);
  model.set_mode(Mode::Eval);

  // The training code may have recorded the whole model's call rather than the one to be exported.
  std::string complaint;
  for (const auto& call : {entry, EntryPoint{}}) {
    try {
      const auto example = bind_inputs(model, call, picked(inputs, call));
      const auto actual = flatten(model.run(example));
      const auto wanted = in_types_of(actual, expected);
      const auto distance = measure(actual, wanted);
      if (distance.within(default_tolerance)) return distance.error;
      if (const auto error = error_beyond_ties(model, example, wanted)) return *error;
      if (complaint.empty()) complaint = distance.describe(default_tolerance);
      if (distance.within(2 * own_rounding(model, example))) return distance.error;
    } catch (const std::exception& error) {
      if (complaint.empty()) complaint = "it cannot run on them: " + explain(error);
    }
    if (entry == EntryPoint{}) break;
  }
  throw VerificationError(std::format("the model does not compute what `expect` records for its inputs: {}", complaint),
                          "the captured architecture is probably out of date: capture it again from the training code");
}

}  // namespace kiln::load_checkpoint
