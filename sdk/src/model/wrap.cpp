// Places a model in a scripted wrapper, whose calls to the placeholder become the model's own graphs.
#include <algorithm>
#include <format>

#include <kiln/model/values.hpp>

#include "model/assemble.hpp"

namespace kiln {
namespace {

/// A copy of the wrapper's layers in the model's mode, around the model's. The classes stay the wrapper's.
torch::jit::Module tree_around(const Model& inner, const Model& wrapper, const std::string& slot) {
  auto tree =
      map_tensors(wrapper.architecture().tree()._ivalue(), [](const at::Tensor& same) { return same; }).toModule();
  for (const auto& layer : tree.modules()) {
    if (layer.hasattr("training")) layer._ivalue()->setAttr("training", inner.mode() == Mode::Train);
  }
  const auto parent = graph::attribute_of(tree, parent_name(slot)).toObject();
  parent->setSlot(parent->type()->getAttributeSlot(leaf_name(slot)), inner.architecture().tree()._ivalue());
  return tree;
}

CaptureRecord record_around(const Model& inner, const Model& wrapper, const std::string& slot) {
  auto record = wrapper.architecture().record().value_or(CaptureRecord());
  for (const auto& layer : inner.layers()) record.layer_types[child_name(slot, layer.name)] = layer.type;
  return record;
}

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

class Wrapped final : public Architecture {
 public:
  Wrapped(const Model& inner, const Model& wrapper, const std::string& slot)
      : Architecture(tree_around(inner, wrapper, slot),
                     inner.capture() == Capture::Scripted ? Capture::Scripted : Capture::Traced,
                     inner.capture() == Capture::Scripted ? std::nullopt : std::optional(inner.mode()),
                     record_around(inner, wrapper, slot)),
        inner_(inner),
        slot_(slot) {}

  Names methods(const std::string& layer) const override {
    return is_within(layer, slot_) ? inner_.architecture().methods(relative_name(layer, slot_))
                                   : Architecture::methods(layer);
  }

  std::vector<c10::Argument> signature(const std::string& layer, const std::string& name) const override {
    return is_within(layer, slot_) ? inner_.architecture().signature(relative_name(layer, slot_), name)
                                   : Architecture::signature(layer, name);
  }

  graph::Method method(const std::string& layer, const std::string& name) const override {
    if (is_within(layer, slot_)) return inner_method(relative_name(layer, slot_), name);
    const auto method = graph::inline_method(tree(), layer, name, [this](graph::Node* call, const std::string& callee) {
      return is_within(callee, slot_) ? replace_call(call, relative_name(callee, slot_)) : nullptr;
    });
    graph::simplify(*method.graph);
    require_attributes(*method.graph);
    return method;
  }

  /// The model's limits are on what the wrapper gives it, so they keep the names of its own axes.
  SizeLimits size_limits(const std::string& layer, const std::string& name) const override {
    const Architecture& inner = inner_.architecture();
    if (is_within(layer, slot_)) return inner.size_limits(relative_name(layer, slot_), name);
    auto limits = Architecture::size_limits(layer, name);
    const auto shapes = shapes_of((inner.origin() ? *inner.origin() : inner).recorded_inputs("", "forward"));
    for (const auto& [condition, source] : by_axis(inner.size_limits("", "forward"), shapes))
      limits.push_back({std::format("in `{}`, {}", slot_, condition), source});
    return limits;
  }

  bool is_native() const override { return false; }

 private:
  /// Inserts a graph of the model's, with its layers named from the wrapper.
  graph::Value* splice(graph::Graph& graph, const graph::Method& method, std::vector<graph::Value*> values) const {
    for (graph::Node* node : graph::nodes(*method.graph))
      node->setScope(graph::layer_scope(child_name(slot_, graph::layer_of(node))));
    values.insert(values.begin(), graph::insert_attribute(graph, slot_, method.graph->inputs().front()->type()));
    return torch::jit::insertGraph(graph, *method.graph, values).front();
  }

  graph::Method inner_method(const std::string& layer, const std::string& name) const {
    const auto own = rewritten_method(inner_, layer, name);
    const graph::Method method{std::make_shared<graph::Graph>(), own.arguments};
    method.graph->addInput("self")->setType(tree().type());
    std::vector<graph::Value*> values;
    for (const auto& argument : own.arguments)
      values.push_back(method.graph->addInput(argument.name())->setType(argument.type()));
    method.graph->registerOutput(splice(*method.graph, own, values));
    return method;
  }

  graph::Value* replace_call(graph::Node* call, const std::string& layer) const {
    const auto called = child_name(layer, call->s(c10::attr::name));
    const auto* traced = inner_.architecture().specialised_to();
    const auto entry = traced && (called == traced->method || called == child_name(traced->layer, traced->method))
                           ? EntryPoint{}
                           : EntryPoint{layer, call->s(c10::attr::name)};
    const auto intent = std::format("the wrapper calls {}", describe_call(child_name(slot_, called), passed_by(call)));
    if (std::ranges::count(inner_.layers(), entry.layer, &Layer::name) == 0 ||
        std::ranges::count(inner_.architecture().methods(entry.layer), entry.method) == 0) {
      throw Error(intent + ", which the model does not have",
                  traced ? "`trace` leaves only the call that it chose: choose that one, or remove `trace`"
                         : "capture the model with that method");
    }
    const auto method = rewritten_method(inner_, entry.layer, entry.method);
    const auto values = fit_arguments(call, method.arguments);
    const auto& result = method.graph->outputs().front()->type();
    if (!values || !result->isSubtypeOf(*c10::unshapedType(call->output()->type()))) {
      throw Error(
          std::format("{} for a {}, but the model has {}, which gives a {}", intent,
                      call->output()->type()->annotation_str(), describe_call(entry.method, method.arguments),
                      result->annotation_str()),
          "script the wrapper around a placeholder with the model's signature, or choose another call in `trace`");
    }
    return splice(*call->owningGraph(), method, *values);
  }

  /// The wrapper's code may also read what only the placeholder has.
  void require_attributes(graph::Graph& graph) const {
    for (const graph::Node* node : graph::nodes(graph)) {
      const auto name = graph::attribute_read_by(node);
      if (!name || !is_within(parent_name(*name), slot_) || inner_.find_weight(relative_name(*name, slot_))) continue;
      const auto owner = graph::attribute_of(tree(), parent_name(*name));
      if (!owner.isObject() || owner.toObjectRef().type()->hasAttribute(leaf_name(*name))) continue;
      throw Error(std::format("the wrapper reads `{}`, which the model does not have", *name),
                  "keep that value in the wrapper itself");
    }
  }

  Model inner_;
  std::string slot_;
};

}  // namespace

Model Model::placed_in(const Model& wrapper, const std::string& slot) const {
  if (slot.empty() || !wrapper.architecture().is_native())
    throw Error("a wrapper must be a TorchScript file, and its slot one of its layers",
                "make it with torch.jit.script");
  std::vector<Weight> all;
  for (const auto& weight : wrapper.weights()) {
    if (!is_within(weight.name, slot)) all.push_back(weight);
  }
  for (auto weight : weights_) {
    weight.name = child_name(slot, weight.name);
    weight.tie = "/" + weight.tie;  // Apart from the ties among the wrapper's own weights.
    all.push_back(std::move(weight));
  }
  Model result(std::make_shared<Wrapped>(*this, wrapper, wrapper.layer(slot).name), std::move(all));
  result.mode_ = mode_;
  result.device_ = device_;
  return result;
}

}  // namespace kiln
