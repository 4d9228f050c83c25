#include "prepare/evaluator.hpp"

#include <algorithm>
#include <format>

#include <kiln/onnx/arithmetic.hpp>

namespace kiln::onnx {
namespace {

/// Whether an operator only moves items about, as those of lists and dictionaries do, and so works on terms.
bool is_container_operator(const c10::FunctionSchema& schema) {
  const auto is_generic = [](const c10::Argument& formal) {
    return formal.type()->hasFreeVariables() || formal.type()->annotation_str() == "List[Any]" ||
           (formal.type()->cast<c10::ListType>() && formal.alias_info() && formal.alias_info()->isWrite() &&
            !formal.type()->containedType(0)->cast<c10::TensorType>());
  };
  const bool makes_tensor = !schema.returns().empty() && schema.returns().front().type()->cast<c10::TensorType>();
  return !makes_tensor && std::ranges::any_of(schema.arguments(), is_generic);
}

bool is_for_want_of_opset(const std::exception& error) { return dynamic_cast<const NeedsOpset*>(&error) != nullptr; }

}  // namespace

IValue Evaluator::run(graph::Graph& graph, const IValues& arguments) {
  // Attributes get their cells before any branch does.
  for (graph::Node* node : graph::nodes(graph)) {
    if (node->kind() == c10::prim::GetAttr && graph::attribute_name(node->output())) {
      const bool is_layer = node->input()->type()->is_module() || !node->input()->type()->cast<c10::ClassType>();
      if (is_layer) attempt(node, {IValue()});
    }
  }
  has_started_ = true;
  IValues inputs{IValue()};
  for (const auto& argument : arguments) inputs.push_back(aliases_.allocate(argument));
  try {
    const auto output = all_resolved(run_block(graph.block(), inputs).front());
    return aliases_.read(map_leaves(output, [&](const IValue& leaf) { return as_output(leaf); }));
  } catch (const Raises& error) {
    if (problems_.empty())
      problems_.push_back(
          {"the model", std::string("it raises for every input of these types and ranks: ") + error.what()});
  } catch (const Unsupported& error) {
    problems_.push_back({"an output", error.what(), "", is_for_want_of_opset(error)});
  }
  return unknown();
}

IValues Evaluator::values_at(c10::ArrayRef<graph::Value*> values) const {
  IValues found;
  for (const graph::Value* value : values) found.push_back(resolved(values_.at(value)));
  return found;
}

IValues Evaluator::run_block(graph::Block* block, const IValues& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) values_[block->inputs()[i]] = inputs[i];
  for (graph::Node* node : block->nodes()) {
    builder_.set_origin({graph::layer_of(node), [node] { return graph::source_of(node); }});
    const auto results = attempt(node, values_at(node->inputs()));
    for (graph::Value* output : node->outputs()) {
      const Term* term = term_in(values_[output] = results.at(output->offset()));
      const auto place = place_of(output);
      const bool is_uninitialised = graph::aten_name(node).find("empty") != std::string_view::npos;
      if (subgraph_depth_ == 0 && !is_uninitialised && place && term && term->value.exists() &&
          !term->value.facts().is_complex)
        matched_tensors_.push_back({*place, term->value.facts().name, node});
    }
  }
  return values_at(block->outputs());
}

IValues Evaluator::attempt(graph::Node* node, const IValues& inputs) {
  try {
    if (node->kind() == c10::prim::If) return run_if(node, inputs.front());
    if (node->kind() == c10::prim::Loop) return run_loop(node, inputs);
    return run_choosing(node, inputs);
  } catch (const Raises&) {
    throw;
  } catch (const std::exception& error) {
    report(node, error);
    return unknown_results(node);
  }
}

IValues Evaluator::run_straight(graph::Node* node, const IValues& inputs) {
  if (auto results = run_structural(node, inputs)) return std::move(*results);
  if (!node->maybeSchema()) throw Missing();
  if (is_container_operator(node->schema())) return run_container_operator(node, inputs);
  return run_operator(node, members_of(all_resolved(tuple_of(inputs))));
}

void Evaluator::report(const graph::Node* node, const std::exception& error) {
  const auto* schema = node->maybeSchema();
  const auto name = std::format("`{}`", node->kind().toQualString());
  const bool has_overload = schema && !schema->overload_name().empty();
  problems_.push_back({has_overload ? std::format("`{}.{}`", schema->name(), schema->overload_name()) : name,
                       error.what(), graph::describe(node).substr(name.size()), is_for_want_of_opset(error)});
}

IValues Evaluator::run_operator(graph::Node* node, const IValues& inputs) {
  const Functional functional(node);
  auto operands = members_of(aliases_.read(tuple_of(inputs)));
  if (any_leaf(tuple_of(operands), is_unknown)) {
    const auto takes_tensors = std::ranges::any_of(
        node->inputs(), [](auto* each) { return each->type()->template cast<c10::TensorType>() != nullptr; });
    if (takes_tensors && !functional.has_lowering(setting_.table)) throw Missing();
    return unknown_results(node);
  }
  if (const auto result = run_encoded_layer(node); result.exists()) return {aliases_.allocate(from_value(result))};
  encode_bias_of_convolution(node, operands);
  auto results = functional.compute(operands, setting_.table, site_of(node), setting_.folds_tensors);
  if (setting_.noted.contains(node)) note_translations(node, operands, results);

  const auto& written = functional.written();
  if (functional.is_view() && (written.empty() || !functional.name().ends_with("dropout"))) {
    results.front() = as_views(node, functional, inputs, operands, results.front());
    if (written.empty()) return results;
    // `unsqueeze_` and its like change the tensor itself into a view.
    *term_in(inputs.front()) = *term_in(results.front());
    return {inputs.front()};
  }
  if (written.empty()) return members_of(aliases_.allocate(tuple_of(results)));
  for (std::size_t i = 0; i < written.size(); ++i) {
    const auto before = to_value(operands[written[i]]);
    const auto after = cast(to_value(results.at(i)), before.type());
    aliases_.write(*term_in(inputs[written[i]]), written[i] == 0 ? with_shape(after, before.shape()) : after);
    results[i] = inputs[written[i]];
  }
  return results;
}

IValue Evaluator::as_views(graph::Node* node, const Functional& functional, const IValues& inputs,
                           const IValues& operands, const IValue& result) {
  const auto is_set = [&](const char* name, const IValue& value) {
    const graph::Value* argument = graph::argument(node, name);
    return argument && are_same(value, resolved(values_.at(argument)));
  };
  const bool is_copy = is_set("copy", true) || is_set("train", true);
  if (is_copy || !term_in(inputs.front())->cell) return aliases_.allocate(result);

  std::size_t count = 0;
  return map_leaves(result, [&](const IValue& leaf) {
    const auto step = [this, node, functional, operands, index = count++](const Value& base) {
      auto others = operands;
      others.front() = from_value(base);
      const auto again = functional.compute(others, setting_.table, site_of(node), setting_.folds_tensors).front();
      return to_value(again.isList() ? again.toListRef().at(index) : again);
    };
    return aliases_.view(*term_in(inputs.front()), to_value(leaf), functional.name(), is_set("dim", 0), step);
  });
}

void Evaluator::note_translations(const graph::Node* node, const IValues& operands, const IValues& results) {
  const auto note = [&](c10::ArrayRef<const graph::Value*> values, const IValues& terms) {
    for (std::size_t i = 0; i < std::min(values.size(), terms.size()); ++i) {
      const Term* term = term_in(terms[i]);
      if (term && term->value.exists()) translations_[{node, values[i]}].push_back(term->value.facts().name);
    }
  };
  note(node->inputs(), operands);
  note(node->outputs(), results);
}

Call::Site Evaluator::site_of(graph::Node* node) {
  Call::Site site{.observed = [this, node] { return observed(node->output(0)); },
                  .warn = [this, node](const std::string& text) { setting_.warn(graph::describe(node) + " " + text); }};
  for (const graph::Value* output : node->outputs()) site.is_used.push_back(output->hasUses());
  return site;
}

std::optional<Value::Facts> Evaluator::observed(const graph::Value* result) {
  if (!observations_) {
    observations_.emplace();
    watch_results(setting_.model, setting_.example, [&](Place place, const at::Tensor& tensor) {
      if (tensor.is_nested() || tensor.is_complex() || tensor.is_quantized()) return;
      const auto type = from_dtype(static_cast<std::int64_t>(tensor.scalar_type()));
      observations_->try_emplace(place,
                                 Value::Facts{.type = type, .shape = shape_from(values_of(tensor.sizes().vec()))});
    });
  }
  const auto place = place_of(result);
  return place && observations_->contains(*place) ? std::optional(observations_->at(*place)) : std::nullopt;
}

}  // namespace kiln::onnx
