// Turns a model's architecture, weights and rewrites into a module that LibTorch can run or save.
#include "model/assemble.hpp"

#include <algorithm>
#include <format>
#include <map>
#include <set>

#include <kiln/model/values.hpp>
#include <kiln/support/tensors.hpp>

#include "model/records.hpp"

namespace kiln {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;
using graph::Purpose;

/// The tensors that go into a module. Tied weights get one tensor, so that they are saved once.
class Bindings {
 public:
  explicit Bindings(const Model& model) : model_(model) {}

  at::Tensor tensor_for(const Weight& weight) {
    auto& tensor = tensors_[identity_of(weight.value)];
    if (!tensor.defined()) tensor = weight.value.detach().requires_grad_(weight.requires_grad);
    return tensor;
  }

  /// An attribute of the architecture, with the model's weights wherever it held the file's.
  c10::IValue rebound(const c10::IValue& value) {
    return map_tensors(value, [&](const at::Tensor& tensor) {
      const auto* name = model_.architecture().weight_name(tensor);
      const Weight* weight = name ? model_.find_weight(*name) : nullptr;
      return weight ? tensor_for(*weight) : tensor;
    });
  }

  bool holds_weights(const c10::IValue& value) const {
    bool found = false;
    map_tensors(value, [&](const at::Tensor& tensor) {
      found = found || model_.architecture().weight_name(tensor) != nullptr;
      return tensor;
    });
    return found;
  }

 private:
  const Model& model_;
  std::map<TensorIdentity, at::Tensor> tensors_;
};

bool has_record(const Weight& weight) { return weight.mask.defined() || weight.encoded; }

bool has_records(const Model& model) { return std::ranges::any_of(model.weights(), has_record); }

struct Attribute {
  std::string name;
  c10::IValue value;
  c10::TypePtr type;
  bool is_parameter = false;
  bool is_buffer = false;
};

/// Builds new classes for the layers: their attributes, and only the methods given.
class Rebuilder {
 public:
  Rebuilder(const Model& model, std::vector<PlacedMethod> methods, Purpose purpose)
      : model_(model), bindings_(model), methods_(std::move(methods)) {
    RecordLowering records(model, purpose);
    for (const auto& placed : methods_) {
      if (has_records(model)) records.lower(*placed.method.graph);
      note_uses(*placed.method.graph);
    }
    for (const auto& weight : plain_weights(model)) {
      added_[parent_name(weight.name)].push_back({leaf_name(weight.name), bindings_.tensor_for(weight),
                                                  c10::TensorType::get(), weight.is_parameter, !weight.is_parameter});
    }
    for (const auto& [name, value] : records.attributes()) {
      added_[parent_name(name)].push_back(
          {leaf_name(name), value, value.isTensor() ? c10::TensorType::get() : value.type()});
    }
  }

  jit::Module build() {
    jit::Module root(build_layer("", model_.architecture().tree()).toObject());
    for (auto& placed : methods_) attach(root, placed);
    return root;
  }

 private:
  void note_uses(jit::Graph& graph) {
    for (const jit::Node* node : graph::nodes(graph)) {
      if (node->kind() == prim::GetAttr) {
        if (const auto name = graph::attribute_name(node->output())) read_.insert(*name);
        continue;
      }
      for (const jit::Value* input : node->inputs().slice(node->kind() == prim::SetAttr ? 1 : 0)) {
        if (const auto name = graph::attribute_name(input); name && input->type()->is_module())
          kept_whole_.insert(*name);
      }
    }
  }

  c10::IValue build_layer(const std::string& name, const jit::Module& original) {
    // A layer that is chosen at run time, as from a list by a computed index, is called by its own methods.
    if (kept_whole_.contains(name)) {
      for (const auto& weight : model_.weights()) {
        if (!is_within(weight.name, name) || !has_record(weight)) continue;
        throw Error(std::format("`{}` cannot stay masked or be quantized: its layer is chosen at run time, from `{}`",
                                weight.name, name),
                    "leave that layer out, or make its mask permanent with `remove-reparam`");
      }
      return bindings_.rebound(original._ivalue());
    }

    auto attributes = std::move(added_[name]);
    std::set<std::string> added_names;
    for (const auto& attribute : attributes) added_names.insert(attribute.name);
    const auto type = original.type();
    for (std::size_t slot = 0; slot < type->numAttributes(); ++slot) {
      const auto& key = type->getAttributeName(slot);
      const auto& value = original._ivalue()->getSlot(slot);
      if (value.isTensor() && (type->is_parameter(slot) || type->is_buffer(slot))) continue;
      if (added_names.contains(key)) continue;
      if (value.isModule()) {
        const auto child = build_layer(child_name(name, key), value.toModule());
        attributes.push_back({key, child, child.type()});
      } else if (read_.contains(child_name(name, key)) || !bindings_.holds_weights(value)) {
        attributes.push_back({key, bindings_.rebound(value), type->getAttribute(slot)});
      }
    }
    const auto object = c10::ivalue::Object::create({unit_, class_for(name, type->name().value().name(), attributes)},
                                                    attributes.size());
    for (std::size_t slot = 0; slot < attributes.size(); ++slot) object->setSlot(slot, attributes[slot].value);
    return object;
  }

  /// Layers of one shape share a class, which makes the file quicker to load.
  c10::ClassTypePtr class_for(const std::string& layer, const std::string& type_name,
                              const std::vector<Attribute>& attributes) {
    std::string shape = type_name;
    if (std::ranges::count(methods_, layer, &PlacedMethod::layer) > 0) shape += "@" + layer;
    for (const auto& attribute : attributes) {
      shape += std::format(" {}:{}:{}:{}", attribute.name, attribute.type->annotation_str(), attribute.is_parameter,
                           attribute.is_buffer);
    }
    auto& type = classes_[shape];
    if (type) return type;
    const auto package = model_.capture() == Capture::Scripted ? scripted_package : traced_package;
    type = c10::ClassType::create(std::format("{}.layer{}.{}", package, classes_.size(), type_name), unit_,
                                  /*is_module=*/true);
    for (const auto& attribute : attributes) {
      type->addAttribute(attribute.name, attribute.type, attribute.is_parameter, attribute.is_buffer);
    }
    unit_->register_type(type);
    return type;
  }

  void attach(const jit::Module& root, PlacedMethod& placed) {
    jit::Graph& graph = *placed.method.graph;
    graph::reroot(graph, placed.layer);
    const auto owner = graph::attribute_of(root, placed.layer).toModule();
    graph.inputs().front()->setType(owner.type());
    for (jit::Node* node : graph::nodes(graph)) {
      const auto name = graph::attribute_read_by(node);
      if (!name) continue;
      if (const auto value = graph::attribute_of(owner, *name); value.isModule()) node->output()->setType(value.type());
    }
    number_values(graph);
    jit::Function* function =
        unit_->create_function(c10::QualifiedName(owner.type()->name().value(), placed.name), placed.method.graph);
    function->setSchema(schema_of(placed, owner.type()));
    owner.type()->addMethod(function);
  }

  /// To print the nth value of one name, LibTorch tries all the names that it gave those before.
  static void number_values(jit::Graph& graph) {
    std::size_t count = 0;
    for (jit::Node* node : graph::nodes(graph)) {
      for (jit::Value* value : node->outputs())
        value->setDebugName(std::format("{}_{}", value->hasDebugName() ? value->debugNameBase() : "value", count++));
    }
  }

  static c10::FunctionSchema schema_of(const PlacedMethod& placed, const c10::TypePtr& self) {
    // As in Python, only trailing arguments can have defaults.
    std::vector<c10::Argument> arguments;
    bool is_trailing = true;
    for (const auto& argument : placed.method.arguments | std::views::reverse) {
      is_trailing = is_trailing && argument.default_value();
      arguments.emplace_back(argument.name(), argument.type(), std::nullopt,
                             is_trailing ? argument.default_value() : std::nullopt);
    }
    arguments.emplace_back("self", self);
    std::ranges::reverse(arguments);
    return {placed.name, "", arguments, {c10::Argument("", placed.method.graph->outputs().front()->type())}};
  }

  const Model& model_;
  Bindings bindings_;
  std::vector<PlacedMethod> methods_;
  std::shared_ptr<jit::CompilationUnit> unit_ = std::make_shared<jit::CompilationUnit>();
  std::map<std::string, std::vector<Attribute>> added_;
  std::map<std::string, c10::ClassTypePtr> classes_;
  std::set<std::string> read_;
  std::set<std::string> kept_whole_;
};

}  // namespace

jit::Module assemble(const Model& model, std::vector<PlacedMethod> methods, Purpose purpose) {
  // In a script, the CPU is named on purpose.
  const bool keeps_device =
      purpose == Purpose::Running || (model.capture() == Capture::Scripted && model.device().is_cpu());
  const auto spared = keeps_device ? std::optional(model.device()) : std::nullopt;
  bool is_untouched = model.architecture().is_native() && model.rewrites().empty() && !has_records(model);
  for (const auto& placed : methods) {
    if (graph::free_devices(*placed.method.graph, spared)) is_untouched = false;
  }
  auto module = is_untouched ? Bindings(model).rebound(model.architecture().tree()._ivalue()).toModule()
                             : Rebuilder(model, std::move(methods), purpose).build();
  for (const auto& layer : module.modules()) {
    if (model.chosen_mode() && layer.hasattr("training"))
      layer._ivalue()->setAttr("training", model.mode() == Mode::Train);
  }
  return module;
}

c10::IValue graph::attribute_of(const Model& model, const std::string& name) {
  const auto value = attribute_of(model.architecture().tree(), name);
  if (model.chosen_mode() && leaf_name(name) == "training") return model.mode() == Mode::Train;
  return value.isModule() ? value : Bindings(model).rebound(value);
}

jit::Module graph::to_module(const Model& model, const EntryPoint& entry) {
  const auto located = model.locate(entry);
  std::vector<PlacedMethod> methods;
  for (const auto& layer : model.layers()) {
    for (const auto& name : model.architecture().methods(layer.name)) {
      const bool is_public = layer.name.empty() && name != "__getstate__" && name != "__setstate__";
      const bool is_entry = layer.name == located.layer && name == located.method;
      if (is_public || is_entry || name == "_pack" || name == "_unpack") {
        methods.push_back({layer.name, name, rewritten_method(model, layer.name, name)});
      }
    }
  }
  return assemble(model, std::move(methods), Purpose::Saving);
}

}  // namespace kiln
