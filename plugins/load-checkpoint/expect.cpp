#include "expect.hpp"

#include <algorithm>
#include <format>

#include <kiln/model/mode.hpp>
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

Distance distance_at(const Model& model, const Example& example, Leaves expected) {
  const auto actual = flatten(model.run(example));
  for (std::size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    auto& wanted = expected[i].second;
    if (!wanted.isTensor() || !actual[i].second.isTensor() || !actual[i].second.toTensor().is_floating_point())
      continue;
    wanted = wanted.toTensor().to(actual[i].second.toTensor().scalar_type());
  }
  return measure(actual, expected);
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
      const auto distance = distance_at(model, example, expected);
      if (distance.within(default_tolerance)) return distance.error;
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
