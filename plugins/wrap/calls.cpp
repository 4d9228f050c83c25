#include "calls.hpp"

#include <algorithm>
#include <format>

#include <kiln/graph/compose.hpp>
#include <kiln/support/error.hpp>

namespace kiln::wrap {
namespace {

std::string describe_call(const std::string& name, const std::vector<c10::Argument>& arguments) {
  Names parts;
  for (const auto& argument : arguments) parts.push_back(argument.name() + ": " + argument.type()->annotation_str());
  return std::format("`{}({})`", name, join(parts, ", "));
}

/// The arguments of a call, under the placeholder's names and with the types of what is really passed.
std::vector<c10::Argument> passed_by(const graph::Node* call) {
  const auto& method = call->s(c10::attr::name);
  const auto& type = call->input(0)->type();
  const auto interface = type->cast<c10::InterfaceType>();
  const auto& schema =
      interface ? *interface->getMethod(method) : type->expectRef<c10::ClassType>().getMethod(method).getSchema();
  std::vector<c10::Argument> passed;
  for (std::size_t i = 1; i < call->inputs().size(); ++i) {
    const auto* value = call->input(i);
    passed.emplace_back(schema.arguments()[i].name(), value->mustBeNone() ? c10::NoneType::get() : value->type());
  }
  return passed;
}

/// A value for each argument: by name where the model knows all the names, otherwise in order. Nothing if none fits.
std::optional<std::vector<graph::Value*>> fit_arguments(graph::Node* call, const std::vector<c10::Argument>& wanted) {
  const auto passed = passed_by(call);
  const auto position = [&](const c10::Argument& argument) {
    return static_cast<std::size_t>(std::ranges::find(passed, argument.name(), &c10::Argument::name) - passed.begin());
  };
  const bool by_name = std::ranges::all_of(passed, [&](const c10::Argument& each) {
    return each.type() == c10::NoneType::get() || std::ranges::count(wanted, each.name(), &c10::Argument::name) > 0;
  });

  std::vector<graph::Value*> values;
  std::vector<bool> is_taken(passed.size());
  for (const auto& argument : wanted) {
    const auto index = by_name ? position(argument) : values.size();
    if (index < passed.size() && passed[index].type()->isSubtypeOf(*argument.type())) {
      is_taken[index] = true;
      values.push_back(call->input(index + 1));
    } else if (const auto& value = argument.default_value(); value && index >= passed.size()) {
      values.push_back(graph::insert_value(*call->owningGraph(), *value, argument.type()));
    } else {
      return std::nullopt;
    }
  }
  for (std::size_t i = 0; i < passed.size(); ++i) {
    if (!is_taken[i] && !call->input(i + 1)->mustBeNone()) return std::nullopt;
  }
  return values;
}

/// Where the model has the layer's method that the wrapper calls. `trace` has made the call that it chose `forward`.
std::optional<EntryPoint> find_callee(const Model& model, const std::string& layer, const std::string& method) {
  if (const EntryPoint* traced = model.specialised_to()) {
    const auto called = child_name(layer, method);
    const bool is_chosen =
        called == "forward" || called == traced->method || called == child_name(traced->layer, traced->method);
    return is_chosen ? std::optional(EntryPoint()) : std::nullopt;
  }
  const EntryPoint entry{layer, method};
  const bool exists = std::ranges::count(model.layers(), layer, &Layer::name) > 0 && model.has_entry_point(entry);
  return exists ? std::optional(entry) : std::nullopt;
}

}  // namespace

graph::Value* insert_model_call(graph::Node* call, const std::string& callee, const Model& model,
                                const std::string& slot) {
  const auto& method = call->s(c10::attr::name);
  const auto intent = "the wrapper calls " + describe_call(child_name(callee, method), passed_by(call));
  const auto entry = find_callee(model, relative_name(callee, slot), method);
  if (!entry) {
    throw Error(intent + ", which the model does not have",
                model.is_specialised()
                    ? "`trace` leaves only the call that it chose: choose that one, or remove `trace`"
                    : "capture the model with that method");
  }
  const auto values = fit_arguments(call, model.signature(*entry));
  graph::Value* result = values ? graph::insert_call(*call->owningGraph(), slot, model, *entry, *values) : nullptr;
  if (result && result->type()->isSubtypeOf(*c10::unshapedType(call->output()->type()))) return result;
  throw Error(
      std::format("{} for a {}, but the model has {}, which gives a {}", intent,
                  call->output()->type()->annotation_str(), describe_call(entry->method, model.signature(*entry)),
                  graph::of(model, *entry)->outputs().front()->type()->annotation_str()),
      "script the wrapper around a placeholder with the model's signature, or choose another call in `trace`");
}

}  // namespace kiln::wrap
