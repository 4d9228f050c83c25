#include <algorithm>
#include <format>

#include <kiln/graph/compose.hpp>
#include <kiln/model/values.hpp>

#include "model/methods.hpp"

namespace kiln {
namespace {

const Model& first_of(const NamedModels& parts) { return parts.begin()->second; }

bool are_scripted(const NamedModels& parts) {
  return std::ranges::all_of(parts, [](const auto& part) { return part.second.capture() == Capture::Scripted; });
}

/// A part's architecture as it was before any `trace`, which is where its recorded inputs are.
const Architecture& captured_architecture(const Model& part) {
  return part.architecture().origin() ? *part.architecture().origin() : part.architecture();
}

/// A copy of the outer layers in the parts' mode, around the parts' own. The classes stay the outer model's.
torch::jit::Module tree_around(const Model& outer, const NamedModels& parts) {
  auto tree =
      map_tensors(outer.architecture().tree()._ivalue(), [](const at::Tensor& same) { return same; }).toModule();
  for (const auto& layer : tree.modules()) {
    if (layer.hasattr("training")) layer._ivalue()->setAttr("training", first_of(parts).mode() == Mode::Train);
  }
  for (const auto& [place, part] : parts) {
    const auto parent = graph::attribute_of(tree, parent_name(place)).toObject();
    parent->setSlot(parent->type()->getAttributeSlot(leaf_name(place)), part.architecture().tree()._ivalue());
  }
  return tree;
}

CaptureRecord record_around(CaptureRecord record, const NamedModels& parts) {
  for (const auto& [place, part] : parts) {
    for (const auto& layer : part.layers()) record.layer_types[child_name(place, layer.name)] = layer.type;
  }
  return record;
}

class Composed final : public Architecture {
 public:
  Composed(const Model& outer, CaptureRecord record, NamedModels parts, graph::Connect connect)
      : Architecture(tree_around(outer, parts), are_scripted(parts) ? Capture::Scripted : Capture::Traced,
                     are_scripted(parts) ? std::nullopt : std::optional(first_of(parts).mode()),
                     record_around(std::move(record), parts)),
        parts_(std::move(parts)),
        connect_(std::move(connect)) {}

  Names methods(const std::string& layer) const override {
    const Part* part = part_with(layer);
    return part ? part->second.architecture().methods(relative_name(layer, part->first)) : Architecture::methods(layer);
  }

  std::vector<c10::Argument> signature(const std::string& layer, const std::string& name) const override {
    const Part* part = part_with(layer);
    return part ? part->second.architecture().signature(relative_name(layer, part->first), name)
                : Architecture::signature(layer, name);
  }

  graph::Method method(const std::string& layer, const std::string& name) const override {
    if (const Part* part = part_with(layer)) return method_of_part(*part, layer, name);
    const auto method = graph::inline_method(tree(), layer, name, [this](graph::Node* call, const std::string& callee) {
      return part_with(callee) ? connect_(call, callee) : nullptr;
    });
    graph::simplify(*method.graph);
    require_attributes(*method.graph);
    return method;
  }

  /// A part's limits are on what the code around gives it, so they keep the names of its own axes.
  SizeLimits size_limits(const std::string& layer, const std::string& name) const override {
    if (const Part* part = part_with(layer))
      return part->second.architecture().size_limits(relative_name(layer, part->first), name);
    auto limits = Architecture::size_limits(layer, name);
    for (const auto& [place, part] : parts_) {
      const auto shapes = shapes_of(captured_architecture(part).recorded_inputs("", "forward"));
      for (const auto& [condition, source] : by_axis(part.architecture().size_limits("", "forward"), shapes))
        limits.push_back({std::format("in `{}`, {}", place, condition), source});
    }
    return limits;
  }

  bool is_native() const override { return false; }

 private:
  using Part = NamedModels::value_type;

  const Part* part_with(const std::string& name) const {
    const auto found = std::ranges::find_if(parts_, [&](const Part& part) { return is_within(name, part.first); });
    return found == parts_.end() ? nullptr : &*found;
  }

  graph::Method method_of_part(const Part& part, const std::string& layer, const std::string& name) const {
    const graph::Method method{std::make_shared<graph::Graph>(), signature(layer, name)};
    method.graph->addInput("self")->setType(tree().type());
    std::vector<graph::Value*> values;
    for (const auto& argument : method.arguments)
      values.push_back(method.graph->addInput(argument.name())->setType(argument.type()));
    const auto& [place, model] = part;
    method.graph->registerOutput(
        graph::insert_call(*method.graph, place, model, {relative_name(layer, place), name}, values));
    return method;
  }

  /// The outer code may also read what only a placeholder has.
  void require_attributes(graph::Graph& graph) const {
    for (const graph::Node* node : graph::nodes(graph)) {
      const auto name = graph::attribute_read_by(node);
      const Part* part = name ? part_with(parent_name(*name)) : nullptr;
      if (!name || !part || part->second.find_weight(relative_name(*name, part->first))) continue;
      const auto owner = graph::attribute_of(tree(), parent_name(*name));
      if (!owner.isObject() || owner.toObjectRef().type()->hasAttribute(leaf_name(*name))) continue;
      throw Error(std::format("the code around `{}` reads `{}`, which the model does not have", part->first, *name),
                  "keep that value outside the placeholder");
    }
  }

  NamedModels parts_;
  graph::Connect connect_;
};

void require_alike(const NamedModels& parts) {
  if (parts.empty()) throw Error("a model cannot be composed of no parts");
  for (const auto& [place, part] : parts) {
    if (part.mode() == first_of(parts).mode() && part.device() == first_of(parts).device()) continue;
    throw Error(std::format("`{}` and `{}` differ in their mode or their device", parts.begin()->first, place),
                "give both the same with `set_mode` and `set_device`");
  }
}

Model composed(const Model& outer, CaptureRecord record, const NamedModels& parts, graph::Connect connect) {
  auto weights = outer.weights();
  for (const auto& [place, part] : parts) {
    std::erase_if(weights,
                  [&layer = outer.layer(place)](const Weight& own) { return is_within(own.name, layer.name); });
    for (auto weight : part.weights()) {
      weight.name = child_name(place, weight.name);
      weight.tie = place + "/" + weight.tie;  // Apart from the ties among any other weights.
      weights.push_back(std::move(weight));
    }
  }
  Model result(std::make_shared<Composed>(outer, std::move(record), parts, std::move(connect)), std::move(weights));
  if (std::ranges::any_of(parts, [](const auto& part) { return part.second.chosen_mode().has_value(); }))
    result.set_mode(first_of(parts).mode());
  result.set_device(first_of(parts).device());
  return result;
}

/// Outside Python, the compiler takes `self.part(x)` for a call of `__call__`.
EntryPoint called_as(const std::string& method) { return {.method = method == "__call__" ? "forward" : method}; }

/// A layer whose methods have a model's signatures and nothing in them, for a source to be compiled against.
torch::jit::Module placeholder_for(const Model& part, const std::shared_ptr<torch::jit::CompilationUnit>& unit) {
  torch::jit::Module layer("__torch__.Placeholder", unit, /*shouldMangle=*/true);
  auto names = part.methods();
  if (part.has_entry_point({})) names.emplace_back("__call__");
  for (const auto& name : names) {
    const auto result = graph::of(part, called_as(name))->outputs().front()->type();
    auto arguments = part.signature(called_as(name));
    arguments.emplace(arguments.begin(), "self", layer.type());
    const auto body = std::make_shared<graph::Graph>();
    for (const auto& argument : arguments) body->addInput()->setType(argument.type());
    body->registerOutput(body->insertNode(body->createUninitialized(result))->output());
    auto* method = unit->create_function(c10::QualifiedName(layer.type()->name().value(), name), body);
    method->setSchema({name, "", arguments, {c10::Argument("", result)}});
    layer.type()->addMethod(method);
  }
  return layer;
}

/// The recorded inputs of the first method of a part that has these arguments. One of the same name comes first.
std::vector<RecordedInput> inputs_like(const std::string& name, const std::vector<c10::Argument>& arguments,
                                       const NamedModels& parts) {
  for (const auto& [place, part] : parts) {
    const Architecture& captured = captured_architecture(part);
    auto methods = captured.methods("");
    std::ranges::stable_partition(methods, [&](const std::string& method) { return method == name; });
    for (const auto& method : methods) {
      auto recorded = captured.recorded_inputs("", method);
      for (auto& input : recorded) input.is_inherited = true;
      if (!recorded.empty() &&
          std::ranges::equal(arguments, captured.signature("", method), {}, &c10::Argument::name, &c10::Argument::name))
        return recorded;
    }
  }
  return {};
}

CaptureRecord record_from_parts(const Model& outer, const NamedModels& parts) {
  CaptureRecord record;
  for (const auto& method : outer.methods())
    record.inputs[method] = inputs_like(method, outer.signature({.method = method}), parts);
  return record;
}

}  // namespace

graph::Value* graph::insert_call(Graph& graph, const std::string& place, const Model& part, const EntryPoint& entry,
                                 std::vector<Value*> arguments) {
  require_method(part, entry);
  const auto body = rewritten_method(part, entry.layer, entry.method).graph;
  for (Node* node : nodes(*body)) node->setScope(layer_scope(child_name(place, layer_of(node))));
  arguments.insert(arguments.begin(), insert_attribute(graph, place, body->inputs().front()->type()));
  return torch::jit::insertGraph(graph, *body, arguments).front();
}

Model graph::compose(const Model& outer, const NamedModels& parts, Connect connect) {
  require_alike(parts);
  if (parts.contains("") || !outer.architecture().is_native())
    throw Error("only a layer of a TorchScript file can be replaced by a model", "make it with torch.jit.script");
  return composed(outer, outer.architecture().record().value_or(CaptureRecord()), parts, std::move(connect));
}

Model compose(const NamedModels& parts, const std::string& source, const std::vector<RecordedInput>& inputs) {
  require_alike(parts);
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  torch::jit::Module module("__torch__.Composed", unit);
  module.register_attribute("training", c10::BoolType::get(), false);
  for (const auto& [place, part] : parts) module.register_module(place, placeholder_for(part, unit));
  try {
    module.define(source + "\n");
  } catch (const std::exception& error) {
    throw Error(std::format("the source that composes the models does not compile:\n{}", error.what()));
  }
  const auto outer = graph::from_module(module);
  auto record = record_from_parts(outer, parts);
  if (!inputs.empty()) record.inputs["forward"] = inputs;
  return composed(outer, std::move(record), parts, [parts](graph::Node* call, const std::string& place) {
    return graph::insert_call(*call->owningGraph(), place, parts.at(place), called_as(call->s(c10::attr::name)),
                              call->inputs().slice(1).vec());
  });
}

}  // namespace kiln
