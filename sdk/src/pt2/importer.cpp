#include "pt2/importer.hpp"

#include <algorithm>
#include <format>

#include <torch/csrc/jit/frontend/error_report.h>
#include <torch/csrc/jit/frontend/schema_matching.h>

#include <kiln/model/values.hpp>

#include "model/architecture.hpp"
#include "pt2/formula.hpp"
#include "support/pattern.hpp"

namespace kiln::pt2 {
namespace {

namespace jit = torch::jit;
using c10::TypeKind;
using graph::insert;

TypeKind kind_of(const c10::TypePtr& type) { return type ? unwrap_optional(type)->kind() : TypeKind::AnyType; }

/// The innermost line of the user's code in a node's Python stack.
jit::SourceRange source_range(const json& node) {
  jit::SourceRange range;
  const auto lines = split(with_bare_frames(node.at("metadata").value("stack_trace", "")), '\n');
  for (std::size_t i = 0; i + 1 < lines.size(); ++i) {
    const auto frame = match_line(python_frame, lines[i]);
    if (!frame || (range.source() && is_library_code(frame->front()))) continue;
    const auto code = lines[i + 1] + "\n";
    range = {std::make_shared<jit::Source>(code, frame->front(), std::stoul(frame->back())), 0, code.size() - 1};
  }
  return range;
}

/// Checks that export leaves in for its own use. The types and devices in them need not hold here.
bool is_bookkeeping(std::string_view target) {
  return target.starts_with("torch.ops.aten._assert_tensor_metadata") || target.starts_with("torch.ops.profiler.");
}

const c10::FunctionSchema& find_schema(c10::Symbol name, const std::string& overload) {
  for (const auto& candidate : jit::getAllOperatorsFor(name)) {
    if (candidate->schema().overload_name() == (overload == "default" ? "" : overload)) return candidate->schema();
  }
  throw unknown_operator(name.toQualString() + (overload == "default" ? "" : "." + overload));
}

/// A call of an operator, in the form that TorchScript's compiler matches against schemas.
struct Call {
  c10::Symbol name;
  std::vector<jit::NamedValue> positional;
  std::vector<jit::NamedValue> keywords;

  Value* insert_exact(graph::Graph& graph, const c10::FunctionSchema& schema) const {
    const auto matched = jit::matchSchema(schema, {}, graph, positional, keywords);
    graph::Node* node = graph.insertNode(graph.create(name, matched.inputs, 0));
    for (const auto& type : matched.return_types) node->addOutput()->setType(type);
    return node->outputs().size() == 1 ? node->output()
                                       : graph.insertNode(graph.createTuple(node->outputs()))->output();
  }

  /// Null if no overload takes these arguments and gives a tensor.
  Value* insert_any_overload(graph::Graph& graph) const {
    try {
      Value* result = graph.insert(name, positional, keywords);
      return kind_of(result->type()) == TypeKind::TensorType ? result : nullptr;
    } catch (const jit::ErrorReport&) {
      return nullptr;
    }
  }
};

}  // namespace

Value* Importer::value(const json& argument, const c10::TypePtr& expected) {
  if (const auto name = value_name(argument)) {
    if (!values_.contains(*name) && !missing_)
      throw Error(std::format("its graph uses `{}` before defining it", *name));
    Value* found = values_.contains(*name) ? values_[*name] : missing_(*name);
    const bool is_int = found->type()->kind() == TypeKind::IntType;
    return is_int && kind_of(expected) == TypeKind::FloatType ? insert(graph_, "aten::Float", {found}) : found;
  }
  if (const auto literal = literal_value(argument)) {
    if (literal->isInt() && kind_of(expected) == TypeKind::FloatType)
      return graph_.insertConstant(static_cast<double>(literal->toInt()));
    if (literal->isInt() && kind_of(expected) == TypeKind::BoolType)
      return graph_.insertConstant(literal->toInt() != 0);
    return graph_.insertConstant(*literal);
  }
  auto item_type = kind_of(expected) == TypeKind::ListType ? unwrap_optional(expected)->containedType(0) : nullptr;
  const auto members = items(argument, item_type);
  if (!item_type) item_type = members.empty() ? c10::TensorType::get() : members.front()->type();
  return graph_.insertNode(graph_.createList(item_type, members))->output();
}

Values Importer::items(const json& argument, const c10::TypePtr& expected) {
  static const std::map<std::string, std::string> item_tags{{"as_tensors", "as_tensor"},
                                                            {"as_ints", "as_int"},
                                                            {"as_floats", "as_float"},
                                                            {"as_bools", "as_bool"},
                                                            {"as_strings", "as_string"},
                                                            {"as_sym_ints", "as_sym_int"},
                                                            {"as_sym_bools", "as_sym_bool"},
                                                            {"as_sym_floats", "as_sym_float"},
                                                            {"as_optional_tensors", "as_optional_tensor"},
                                                            {"as_int_lists", "as_ints"},
                                                            {"as_float_lists", "as_floats"},
                                                            {"as_nested_tensors", "as_tensors"}};
  const auto item_tag = item_tags.find(tag_of(argument));
  if (item_tag == item_tags.end())
    throw Error(std::format("TorchScript has no form for an argument `{}`", tag_of(argument)));
  Values members;
  for (const auto& item : content_of(argument)) members.push_back(value(json{{item_tag->second, item}}, expected));
  return members;
}

void Importer::import_node(const json& node) {
  const auto& target = node.at("target").get_ref<const std::string&>();
  if (is_bookkeeping(target)) return;
  const auto calls = layer_calls(node);
  const jit::WithCurrentScope in_layer(graph_,
                                       calls.empty() ? graph_.current_scope() : graph::layer_scope(calls.back().layer));
  const auto source = source_range(node);
  graph::Node* before = graph_.insertPoint()->prev();
  try {
    define_outputs(node.at("outputs"), call(node));
  } catch (const jit::ErrorReport& error) {
    throw Error(std::format("TorchScript cannot express its call of `{}`: {}", target, explain(error)));
  }
  for (graph::Node* added = before->next(); added != graph_.insertPoint(); added = added->next()) {
    if (!added->sourceRange().source()) added->setSourceRange(source);
  }
}

Values Importer::inline_subgraph(const json& argument, const Values& inputs) {
  const json& subgraph = argument.at("as_graph").at("graph");
  Importer inner(graph_, subgraph);
  if (subgraph.at("inputs").size() != inputs.size())
    throw Error("a subgraph is called with the wrong number of inputs");
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const auto name = value_name(subgraph.at("inputs")[i])) inner.define(*name, inputs[i]);
  }
  for (const auto& node : subgraph.at("nodes")) inner.import_node(node);
  Values outputs;
  for (const auto& output : subgraph.at("outputs")) outputs.push_back(inner.value(output));
  return outputs;
}

Values Importer::call(const json& node) {
  const auto& target = node.at("target").get_ref<const std::string&>();
  if (target.starts_with("torch.ops.higher_order.")) return insert_higher_order(*this, leaf_name(target), node);
  const json& inputs = node.at("inputs");
  if (target == "torch.ops.aten._assert_scalar.default") {
    insert_assertion(graph_, value(inputs.at(0).at("arg")), content_of(inputs.at(1).at("arg")));
    return {};
  }
  if (target.starts_with("torch.ops.aten.sym_constrain_range")) {
    insert_range_check(inputs, target.find("_for_size") != std::string::npos);
    return {};
  }
  if (target.starts_with("torch.ops.") && !target.starts_with("torch.ops.aten.sym_")) {
    Value* result = call_operator(node, relative_name(target, "torch.ops"));
    return result->type()->cast<c10::TupleType>() ? jit::createTupleUnpack(result).vec() : Values{result};
  }
  Values operands;
  for (const auto& input : inputs) operands.push_back(value(input.at("arg")));
  const auto function = target.starts_with("torch.ops.") ? parent_name(target) : target;  // Without the overload.
  return {insert_size_operator(graph_, operation_of(function), operands)};
}

/// TorchScript would drop the operator itself as dead code.
void Importer::insert_range_check(const json& inputs, bool is_size) {
  Value* number = value(inputs.at(0).at("arg"));
  const auto require = [&](const char* comparison, const char* words, std::int64_t limit) {
    insert_assertion(graph_, insert(graph_, comparison, {number, limit}),
                     std::format("the model was exported only for inputs where `{}` is {} {}",
                                 value_name(inputs.at(0).at("arg")).value_or("a number"), words, limit));
  };
  if (is_size) require("aten::ge", "at least", 0);
  for (const auto& input : inputs) {
    const auto limit = literal_value(input.at("arg")).value_or(c10::IValue());
    if (limit.isInt() && input.at("name") == "min") require("aten::ge", "at least", limit.toInt());
    if (limit.isInt() && input.at("name") == "max") require("aten::le", "at most", limit.toInt());
  }
}

Value* Importer::call_operator(const json& node, const std::string& target) {
  auto parts = split(target, '.');
  if (parts.size() != 3) throw Error(std::format("`{}` is no operator name", target));
  if (target == "aten.view.dtype") parts[1] = "view_copy";  // TorchScript would read the dtype as a size.
  Call exact{c10::Symbol::fromQualString(parts[0] + "::" + parts[1])};
  const auto& schema = find_schema(exact.name, parts[2]);

  // Python lets a number stand for a tensor, and a flag for a number. TorchScript lets neither.
  Call as_written{exact.name};
  bool has_number_for_tensor = false;
  bool has_flag_for_number = false;
  for (const auto& formal : schema.arguments()) {
    const json& inputs = node.at("inputs");
    const auto given =
        std::ranges::find_if(inputs, [&](const json& input) { return input.at("name") == formal.name(); });
    if (given == inputs.end() && formal.kwarg_only()) continue;
    Value* written = given != inputs.end() ? value(given->at("arg"), formal.type())
                                           : graph_.insertConstant(formal.default_value().value());
    const bool is_flag = written->type()->kind() == TypeKind::BoolType;
    const bool is_number = is_flag || written->type()->isSubtypeOf(*c10::NumberType::get());
    const bool needs_tensor = is_number && kind_of(formal.type()) == TypeKind::TensorType;
    has_number_for_tensor = has_number_for_tensor || needs_tensor;
    has_flag_for_number = has_flag_for_number || (is_flag && kind_of(formal.type()) != TypeKind::BoolType);
    const auto add = [&](Call& call, Value* argument) {
      if (formal.kwarg_only()) {
        call.keywords.emplace_back(formal.name(), argument);
      } else {
        call.positional.emplace_back(argument);
      }
    };
    add(as_written, written);
    add(exact, needs_tensor ? insert(graph_, "prim::NumToTensor", {written}) : written);
  }

  Value* result = has_number_for_tensor ? as_written.insert_any_overload(graph_) : nullptr;
  const bool may_change_type = has_flag_for_number || (has_number_for_tensor && !result);
  if (!result) result = exact.insert_exact(graph_, schema);
  if (!may_change_type || kind_of(result->type()) != TypeKind::TensorType || schema.is_mutable()) return result;
  const json& declared = source_.at("tensor_values").at(value_name(node.at("outputs").at(0)).value());
  return insert(graph_, "aten::to", {result, dtype_of(declared.at("dtype"))});
}

void Importer::define_outputs(const json& outputs, Values results) {
  const bool is_one_list = outputs.size() == 1 && content_of(outputs[0]).is_array();
  if (is_one_list && (results.size() != 1 || !results.front()->type()->cast<c10::ListType>())) {
    results = {graph_.insertNode(graph_.createList(c10::TensorType::get(), results))->output()};
  }
  for (std::size_t i = 0; i < std::min(outputs.size(), results.size()); ++i) {
    if (const auto name = value_name(outputs[i])) {
      define(*name, as_declared(outputs[i], results[i]));
    } else if (tag_of(outputs[i]) == "as_tensors") {
      const json& members = content_of(outputs[i]);
      graph::Node* unpack = graph_.insertNode(graph_.createListUnpack(results[i], members.size()));
      for (std::size_t k = 0; k < members.size(); ++k) define(members[k].at("name"), unpack->output(k));
    }
  }
}

/// `item` gives a number of no fixed type, and `pow` of two integers a float.
Value* Importer::as_declared(const json& output, Value* result) {
  const auto& tag = tag_of(output);
  const auto kind = result->type()->kind();
  if (tag == "as_sym_int" && kind != TypeKind::IntType) return insert(graph_, "aten::Int", {result});
  if (tag == "as_sym_float" && kind != TypeKind::FloatType) return insert(graph_, "aten::Float", {result});
  if (tag == "as_sym_bool") return insert_truth(graph_, result);
  return kind == TypeKind::OptionalType ? graph_.insertUncheckedCast(result, unwrap_optional(result->type())) : result;
}

}  // namespace kiln::pt2
