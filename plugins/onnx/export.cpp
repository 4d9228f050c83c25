#include "export.hpp"

#include <algorithm>
#include <format>
#include <set>

#include <kiln/graph/decisions.hpp>

#include "emit/write.hpp"
#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

Names names_of(const Ports& ports) {
  Names names;
  for (const auto& port : ports) names.push_back(port.name);
  return names;
}

std::vector<std::shared_ptr<Lowerings>> lowerings_of_plugins() {
  std::vector<std::shared_ptr<Lowerings>> all;
  for (const auto& name : registry::names("ONNX lowerings"))
    all.push_back(registry::create<Lowerings>("ONNX lowerings", name));
  return all;
}

std::optional<Model> unrounded_model(const Context& context) {
  auto model = context.specialised(context.model());
  bool has_changed = false;
  for (const auto& plugin : lowerings_of_plugins()) has_changed = plugin->remove_rounding(model) || has_changed;
  return has_changed ? std::optional(model) : std::nullopt;
}

/// The first pass: the entry point as one graph with no calls, fixed arguments or fused layers.
Model inlined(const Context& context) {
  auto model = context.specialised(context.model());
  graph::expose_kernels(model);
  for (const auto& plugin : lowerings_of_plugins()) plugin->prepare(model);
  number_operators(model);
  return model;
}

/// The arguments with an input of the graph in the place of each tensor and number.
IValues declare_inputs(const IValues& arguments, const Ports& inputs, const std::vector<Shape>& shapes,
                       GraphBuilder& builder) {
  IValues terms(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& example = inputs[i].example;
    const auto type = example.isTensor() ? from_dtype(static_cast<std::int64_t>(example.toTensor().scalar_type()))
                                         : to_value(example).type();
    terms[inputs[i].position] = from_value(builder.add_input(
        {.type = type, .shape = shapes[i], .name = inputs[i].name, .is_number = !example.isTensor()}));
  }
  std::size_t next = 0;
  return members_of(
      map_leaves(tuple_of(arguments), [&](const IValue& leaf) { return leaf.isNone() ? leaf : terms.at(next++); }));
}

std::set<const graph::Node*> deciding_nodes(graph::Graph& graph) {
  std::set<const graph::Node*> found;
  for (const auto& [name, decisions] : graph::decisions_in(graph)) {
    for (const auto& decision : decisions) found.insert(decision.node);
  }
  return found;
}

/// One line for each operator and cause, at its first use.
Error unexportable(const std::vector<Problem>& problems, std::int64_t opset) {
  Names lines;
  std::set<std::pair<std::string, std::string>> listed;
  for (const auto& problem : problems) {
    if (!listed.emplace(problem.operator_name, problem.cause).second) continue;
    std::set<std::string> places;
    for (const auto& other : problems) {
      if (other.operator_name == problem.operator_name && other.cause == problem.cause) places.insert(other.place);
    }
    const auto elsewhere = places.size() > 1 ? " and " + count_of(places.size() - 1, "other place") : "";
    lines.push_back(std::format("    {}{}{}: {}", problem.operator_name, problem.place, elsewhere, problem.cause));
  }
  const bool needs_opset = std::ranges::any_of(problems, &Problem::needs_later_opset);
  return Error(std::format("the model cannot be exported to ONNX at opset {}:\n{}", opset, join(lines, "\n")),
               needs_opset
                   ? "raise `opset_version`"
                   : "compute that with other operators, or add a lowering with a plugin, as docs/plugins.md shows");
}

void check_names(const Ports& inputs, const Ports& outputs, const std::optional<DynamicAxes>& axes) {
  auto names = names_of(inputs);
  for (const auto& output : outputs) names.push_back(output.name);
  for (const auto& name : names) {
    if (std::ranges::count(names, name) > 1)
      throw Error(std::format("two inputs or outputs would have the name `{}`", name),
                  "name each with `input_names` and `output_names`");
  }
  for (const auto& [name, labels] : axes.value_or(DynamicAxes())) {
    if (std::ranges::count(names, name) == 0)
      throw Error(std::format("`dynamic_axes` names `{}`, which is no input or output", name), suggest(name, names));
    const auto output = std::ranges::find(outputs, name, &Port::name);
    const auto rank = output == outputs.end() ? 0 : to_value(output->example).rank();
    for (const auto& [axis, label] : labels) {
      if (output != outputs.end() && (axis < -rank || axis >= rank))
        throw Error(std::format("`dynamic_axes` names dimension {} of `{}`, which has {}", axis, name, rank));
    }
  }
}

/// kiln's lowerings and those of every plugin, each noting in `used` the key that it was called by.
Table all_lowerings(std::set<std::string>& used) {
  Table table;
  add_families(table);
  for (const auto& plugin : lowerings_of_plugins()) plugin->add_to(table);
  Table noting;
  for (const auto& entry : table.entries()) {
    for (const auto& key : entry.operators) {
      noting.add(key, [&used, key, lowering = entry.lowering](const Call& call) {
        used.insert(key);
        return lowering(call);
      });
    }
  }
  return noting;
}

}  // namespace

Export::Export(const Context& context, ExportOptions how)
    : options(std::move(how)),
      model(inlined(context)),
      unrounded(unrounded_model(context)),
      inputs(input_ports(model, context.examples())) {
  const auto translated = translate(context);
  rewrites = apply_rewrites(context, *translated, options.skipped_rewrites);
  accept(translated);
}

std::shared_ptr<ModelGraph> Export::translate(const Context& context) {
  rename(inputs, options.input_names, "input_names");
  auto declared = input_shapes(inputs, context.examples(), options.dynamic_axes);
  examples = std::move(declared.examples);

  NameTable names;
  const auto builder = GraphBuilder::create(options.opset, names);
  const auto& example = context.examples().all().front();
  const auto arguments = declare_inputs(model.arguments(example), inputs, declared.shapes, *builder);
  const auto table = all_lowerings(lowerings);
  std::set<std::string> warnings;
  source = graph::of(model, {});
  const auto warn = [&](const std::string& text) { warnings.insert(text); };
  Evaluator evaluator({model, example, table, options.folds_constants, warn, deciding_nodes(*source)}, *builder);
  output_structure = evaluator.run(*source, arguments);
  if (!evaluator.problems().empty()) throw unexportable(evaluator.problems(), options.opset);
  if (const auto state = evaluator.kept_between_calls(); !state.empty()) {
    throw Error(std::format("the model changes {} as it runs, but an ONNX file remembers nothing between calls",
                            list_names(state)),
                "let `forward` take that state as an argument and return its new value, or save as TorchScript");
  }
  for (const auto& warning : warnings) context.warn(warning);
  matched_tensors = evaluator.matched_tensors();
  translations = evaluator.translations();

  outputs = output_ports(output_structure, source->outputs().front()->type(), inputs);
  rename(outputs, options.output_names, "output_names");
  check_names(inputs, outputs, options.dynamic_axes);
  auto axes = options.dynamic_axes.value_or(DynamicAxes());
  std::vector<NamedOutput> named;
  for (const auto& output : outputs) named.push_back({output.name, to_value(output.example), axes[output.name]});
  auto body = builder->finish(named);
  return std::make_shared<ModelGraph>(options.opset, options.custom_opsets, std::move(names), std::move(body));
}

void Export::accept(std::shared_ptr<const ModelGraph> finished) {
  if (const auto objection = checker_objection(*finished))
    throw Error("the ONNX checker rejects the exported graph: " + *objection + suspects_among(rewrites));
  model_graph = std::move(finished);
}

std::shared_ptr<const Exported> Export::edited(const std::string& name, const std::function<void(Graph&)>& edit) const {
  const auto changed = std::make_shared<ModelGraph>(*model_graph);
  changed->edit(name, edit);
  const auto copy = std::make_shared<Export>(*this);
  copy->rewrites.push_back({name, 1});
  copy->accept(changed);
  return copy;
}

void Export::write(const std::filesystem::path& path, const Metadata& metadata) const {
  write_model(*model_graph, path, {metadata, options.has_external_data});
}

Names Export::input_names() const { return names_of(inputs); }

Names Export::output_names() const { return names_of(outputs); }

}  // namespace kiln::onnx
