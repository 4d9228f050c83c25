#include "pt2/exported.hpp"

#include <algorithm>
#include <format>

#include <kiln/support/tensors.hpp>

#include "files/readers.hpp"
#include "graph/library_operators.hpp"
#include "pt2/guards.hpp"

namespace kiln::pt2 {
namespace {

namespace jit = torch::jit;

using LayerTypes = std::map<std::string, std::string>;

void add_layer_types(const json& graph, Names& order, LayerTypes& types) {
  for (const auto& node : graph.at("nodes")) {
    for (const auto& call : layer_calls(node)) {
      if (types.emplace(call.layer, call.type).second) order.push_back(call.layer);
    }
    for (const auto& input : node.at("inputs")) {
      if (tag_of(input.at("arg")) == "as_graph") add_layer_types(content_of(input.at("arg")).at("graph"), order, types);
    }
  }
}

/// The layers that have weights, in the order of those, and then the layers that only ran.
jit::Module build_tree(const Program& program) {
  Names called;
  LayerTypes types;
  add_layer_types(program.graph(), called, types);

  const auto unit = std::make_shared<jit::CompilationUnit>();
  std::map<std::string, jit::Module> layers;
  const std::function<jit::Module(const std::string&)> layer_named = [&](const std::string& name) {
    if (const auto found = layers.find(name); found != layers.end()) return found->second;
    if (std::cmp_greater(std::ranges::count(name, '.'), limits::nesting))
      throw limits::exceeded(std::format("its layers are nested more than {} deep", limits::nesting));
    auto type = types.contains(name) ? types[name] : std::string(unknown_layer_type);
    std::ranges::replace_if(
        type, [](unsigned char letter) { return letter >= 0x80 || std::isalnum(letter) == 0; }, '_');
    jit::Module layer(std::format("__torch__.layer{}.{}", layers.size(), type), unit);
    layer.register_attribute("training", c10::BoolType::get(), false);
    layers.emplace(name, layer);
    if (!name.empty()) layer_named(parent_name(name)).register_module(leaf_name(name), layer);
    return layer;
  };
  for (const auto& lifted : program.lifted) {
    if (!lifted.is_weight()) continue;
    auto owner = layer_named(parent_name(lifted.name));
    owner.register_parameter(leaf_name(lifted.name), lifted.tensor,
                             /*is_buffer=*/lifted.kind == "buffer");
  }
  for (const auto& name : called) layer_named(name);
  return layer_named("");
}

/// Imports one layer's call as a method.
class MethodImporter {
 public:
  MethodImporter(const Program& program, const jit::Module& tree, std::string layer)
      : program_(program),
        layer_(std::move(layer)),
        call_(find_call(program, layer_)),
        leaves_(leaves_of(call_.arguments)),
        importer_(*method_.graph, program.graph(), [this](const std::string& name) { return from_outside(name); }) {
    method_.graph->addInput("self")->setType(tree.type());
    for (const auto& lifted : program.lifted) lifted_.emplace(lifted.value, lifted);
  }

  graph::Method run() {
    graph::Graph& graph = *method_.graph;
    const jit::WithCurrentScope in_layer(graph, graph::layer_scope(layer_));
    for (const auto& argument : call_.arguments) add_argument(argument);
    const Guards guards(program_, call_, layer_.empty());
    guards.insert(graph, leaf_values_);
    for (const json* node : call_.nodes) {
      if (!guards.replace(node)) importer_.import_node(*node);
    }
    Value* result = pack(importer_, call_.result);
    if (layer_.empty()) write_back_mutations();
    graph.registerOutput(result);
    graph::expand_library_operators(graph);
    return method_;
  }

 private:
  void add_argument(const Tree& argument) {
    const std::string name = argument.key;
    const auto baked = argument.kind == Tree::Kind::Leaf ? literal_value(argument.leaf) : std::nullopt;
    method_.arguments.emplace_back(name, type_of(argument), std::nullopt, baked);
    unpack(*method_.graph, argument, method_.graph->addInput(name)->setType(type_of(argument)),
           [&](const json& leaf, Value* value) {
             leaf_values_.push_back(value);
             if (const auto defined = value_name(leaf)) importer_.define(*defined, value);
           });
  }

  /// A decomposed graph returns the new values of the buffers and inputs that the model changes.
  void write_back_mutations() {
    graph::Graph& graph = *method_.graph;
    for (const auto& spec : program_.output_specs()) {
      const json& content = content_of(spec);
      const auto tensor = [&](const json& name) { return importer_.value(json{{"as_name", name}}); };
      if (tag_of(spec) == "user_output") continue;
      if (!tag_of(spec).ends_with("_mutation"))
        throw Error(std::format("it returns a `{}`, so it is no inference graph", tag_of(spec)));
      const auto owner = tag_of(spec).substr(0, tag_of(spec).rfind('_')) + "_name";
      Value* target =
          owner == "user_input_name" ? tensor(content.at(owner)) : graph::insert_attribute(graph, content.at(owner));
      graph::insert(graph, "aten::copy_", {target, tensor(content.at("arg").at("name"))});
    }
  }

  /// A weight, a constant, or a size that was computed before the layer was called.
  Value* from_outside(const std::string& name) {
    graph::Graph& graph = *method_.graph;
    if (const auto found = lifted_.find(name); found != lifted_.end()) {
      const auto& lifted = found->second;
      if (lifted.is_weight()) return graph::insert_attribute(graph, lifted.name);
      if (lifted.tensor.is_meta()) throw Error(std::format("its constant `{}` was captured without data", lifted.name));
      return graph.insertConstant(lifted.tensor);
    }
    const json& sizes = program_.graph().at("sym_int_values");
    if (sizes.contains(name)) {
      if (Value* size = size_of_input(sizes[name])) return size;
      for (const auto& node : program_.graph().at("nodes")) {
        if (node.at("outputs").size() != 1 || value_name(node["outputs"][0]) != name) continue;
        if (++pending_sizes_ > limits::nesting) throw Error(std::format("its size `{}` depends on itself", name));
        importer_.import_node(node);
        Value* size = importer_.value(node["outputs"][0]);
        --pending_sizes_;
        return size;
      }
    }
    throw Error(std::format("layer `{}` uses `{}`, which is not among its inputs", layer_, name),
                "export that layer by itself");
  }

  Value* size_of_input(const json& size) {
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      if (tag_of(leaves_[i].argument) != "as_tensor") continue;
      const json& shape = program_.graph().at("tensor_values").at(value_name(leaves_[i].argument).value()).at("sizes");
      const auto found = std::find(shape.begin(), shape.end(), size);
      if (found != shape.end())
        return graph::insert(*method_.graph, "aten::size", {leaf_values_[i], found - shape.begin()});
    }
    return nullptr;
  }

  const Program& program_;
  std::string layer_;
  CallSpec call_;
  std::vector<Leaf> leaves_;
  Values leaf_values_;
  std::size_t pending_sizes_ = 0;
  std::map<std::string, LiftedTensor> lifted_;
  graph::Method method_{std::make_shared<graph::Graph>(), {}};
  Importer importer_;
};

std::optional<Literal> as_literal(const c10::IValue& value) {
  if (value.isBool()) return Literal{value.toBool()};
  if (value.isInt()) return Literal{value.toInt()};
  if (value.isDouble()) return Literal{value.toDouble()};
  return value.isString() ? std::optional(Literal{value.toStringRef()}) : std::nullopt;
}

RecordedInput describe_tensor(const std::string& name, const json& meta) {
  RecordedInput input{
      .spec = {.name = name, .shape = std::vector<Dimension>(), .dtype = dtype_name(dtype_of(meta.at("dtype")))}};
  for (const auto& size : meta.at("sizes")) {
    input.spec.shape->push_back(
        affine_size(size).value_or(Dimension{.axis = std::format("{}_{}", name, input.sizes.size())}));
    input.sizes.push_back(size_hint(size));
  }
  return input;
}

}  // namespace

Exported::Exported(Program program)
    : Architecture(build_tree(program), Capture::Exported, std::nullopt, read_capture_record(program.archive)),
      program_(std::move(program)) {
  graph::declare_library_operators();
  imported("");
}

const graph::Method& Exported::imported(const std::string& layer) const {
  if (!imported_.contains(layer)) imported_[layer] = MethodImporter(program_, tree(), layer).run();
  return imported_[layer];
}

Names Exported::methods(const std::string& layer) const {
  // A program has only `forward`. The method that it was captured from keeps its name beside it.
  auto names = layer.empty() && record() ? record()->methods : Names();
  if (std::ranges::count(names, "forward") == 0) names.emplace_back("forward");
  return names;
}

std::vector<c10::Argument> Exported::signature(const std::string& layer, const std::string& /*name*/) const {
  return imported(layer).arguments;
}

graph::Method Exported::method(const std::string& layer, const std::string& /*name*/) const {
  return {imported(layer).graph->copy(), imported(layer).arguments};
}

std::vector<RecordedInput> Exported::recorded_inputs(const std::string& layer, const std::string& /*name*/) const {
  std::vector<RecordedInput> inputs;
  std::vector<std::size_t> tensors;
  for (const auto& [name, python, argument] : leaves_of(find_call(program_, layer).arguments)) {
    const auto value = value_name(argument);
    if (tag_of(argument) == "as_tensor") {
      tensors.push_back(inputs.size());
      inputs.push_back(describe_tensor(name, program_.graph().at("tensor_values").at(value.value())));
    } else if (value) {
      inputs.push_back(
          {.spec = {.name = name, .value = Literal{size_hint(program_.graph().at("sym_int_values").at(*value))}}});
    } else if (const auto baked = as_literal(literal_value(argument).value());
               baked && name.find('.') != std::string::npos) {
      inputs.push_back({.spec = {.name = name, .value = baked}});  // A whole argument has a default instead.
    }
  }
  const bool has_samples = layer.empty() && !program_.sample_inputs.view.empty();
  const auto samples = has_samples ? tensors_in(read_data(program_.sample_inputs)) : NamedTensors();
  // A file that `save` wrote has only zeros there, which would verify little.
  const bool is_blank = program_.archive.contains(blank_samples_mark);
  for (std::size_t i = 0; !is_blank && samples.size() == tensors.size() && i < samples.size(); ++i) {
    auto& input = inputs[tensors[i]];
    if (samples[i].second.sizes() == at::IntArrayRef(input.sizes)) input.sample = samples[i].second;
  }
  // The program calls its axes s0, s1 and so on.
  for (const auto& named : Architecture::recorded_inputs(layer, methods(layer).front())) {
    const auto own = std::ranges::find(inputs, named.spec.name, [](const auto& input) { return input.spec.name; });
    if (own != inputs.end()) own->spec.shape = named.spec.shape;
  }
  return inputs;
}

SizeLimits Exported::size_limits(const std::string& layer, const std::string& /*name*/) const {
  auto limits = Architecture::size_limits(layer, methods(layer).front());
  // The record has the guards that `kiln capture` wrote into the graph, with their sources.
  const bool has_record = !limits.empty();
  const Guards guards(program_, find_call(program_, layer), layer.empty());
  for (const auto& guard : guards.all()) {
    if (guard.kind == Guard::Kind::Size || (guard.kind == Guard::Kind::Written && !has_record))
      limits.push_back({guard.condition.text()});
  }
  return limits;
}

std::vector<Weight> Exported::weights() const {
  std::map<std::string, const LiftedTensor*> by_name;
  for (const auto& lifted : program_.lifted) by_name[lifted.name] = &lifted;
  auto found = Architecture::weights();
  for (auto& weight : found) {
    weight.is_persistent = by_name.at(weight.name)->is_persistent;
    weight.requires_grad = by_name.at(weight.name)->requires_grad;
  }
  return found;
}

}  // namespace kiln::pt2

std::shared_ptr<const kiln::Architecture> kiln::load_pt2(const Bytes& file) {
  try {
    return std::make_shared<pt2::Exported>(pt2::Program(file));
  } catch (const pt2::json::exception& error) {
    throw Error(std::format("its description of the program is damaged: {}", error.what()), "export the model again");
  }
}
