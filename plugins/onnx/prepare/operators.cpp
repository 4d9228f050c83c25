#include "prepare/operators.hpp"

#include <algorithm>

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/support/error.hpp>

#include "emit/graph_builder.hpp"
#include "prepare/weights.hpp"

namespace kiln::onnx {
namespace {

namespace jit = torch::jit;
using c10::TypeKind;

/// A larger tensor is left for the runtime to compute, unless its operands are as large.
constexpr std::int64_t largest_folded = std::int64_t{16} * 1024;

bool mentions_tensors(const c10::TypePtr& type) {
  return type->kind() == TypeKind::TensorType || std::ranges::any_of(type->containedTypes(), mentions_tensors);
}

bool is_number_type(const c10::Argument& formal) {
  return formal.type()->kind() == TypeKind::BoolType || formal.type()->isSubtypeOf(*c10::NumberType::get());
}

/// "aten::add" for "aten::add_", and "aten::__and__" for "aten::__iand__".
std::string without_in_place_mark(std::string name) {
  if (const auto mark = name.find("::__i"); mark != std::string::npos) return name.erase(mark + 4, 1);
  if (name.ends_with('_')) name.pop_back();
  return name;
}

std::shared_ptr<jit::Operator> find_functional(const std::string& name, std::vector<c10::Argument> formals) {
  std::erase_if(formals, [](const auto& formal) { return formal.is_out(); });
  const auto is_alike = [](const auto& a, const auto& b) { return *a.type() == *b.type(); };
  for (const auto& candidate : jit::getAllOperatorsFor(c10::Symbol::fromQualString(name))) {
    const auto& schema = candidate->schema();
    if (!schema.is_mutable() && std::ranges::equal(schema.arguments(), formals, is_alike)) return candidate;
  }
  return nullptr;
}

IValues run(const jit::Operation& operation, IValues stack) {
  try {
    jit::Operation{operation}(stack);
  } catch (const std::exception& error) {
    throw Raises(explain(error));
  }
  return stack;
}

std::int64_t element_count(const IValues& values) {
  std::int64_t count = 0;
  any_leaf(c10::ivalue::Tuple::create(values), [&](const IValue& leaf) {
    count += leaf.isTensor() && leaf.toTensor().defined() ? leaf.toTensor().numel() : 0;
    return false;
  });
  return count;
}

/// A list within a list, as `torch.tensor` takes, becomes a tensor.
Values items_of(const IValue& list) {
  Values items;
  for (const auto& item : list.isList() ? list.toListRef() : list.toTupleRef().elements().asArrayRef())
    items.push_back(item.isList() ? stack(items_of(item), 0) : to_value(item));
  return items;
}

Argument to_argument(const IValue& value) {
  if (value.isString()) return value.toStringRef();
  if (const Term* sequence = sequence_in(value)) return sequence->value;
  if (value.isList() || value.isTuple()) return items_of(value);
  return to_value(value);
}

/// A lowering's result as the kind of value that the graph declares.
IValue as_declared(const Argument& result, const c10::TypePtr& type) {
  if (const auto* text = std::get_if<std::string>(&result)) return *text;
  if (const auto* items = std::get_if<Values>(&result)) {
    c10::impl::GenericList list(type->containedType(0));
    for (const auto& item : *items) list.push_back(as_declared(item, list.elementType()));
    return list;
  }
  const auto& value = std::get<Value>(result);
  if (!value.exists() || value.facts().is_sequence) return from_value(value);
  if (mentions_tensors(type)) return from_value(as_tensor(value));
  const auto kind = type->kind();
  const bool is_open = kind != TypeKind::BoolType && kind != TypeKind::IntType && kind != TypeKind::FloatType;
  const auto wanted = kind == TypeKind::BoolType || (is_open && value.type() == Type::Bool) ? Type::Bool
                      : kind == TypeKind::FloatType || (is_open && value.is_floating())     ? Type::Double
                                                                                            : Type::Int64;
  return from_value(as_number(cast(reshape(value, {}), wanted)));
}

}  // namespace

IValues unknown_results(const graph::Node* node) {
  IValues results(node->outputs().size(), unknown());
  return results;
}

IValues run_natively(graph::Node* node, IValues arguments) { return run(node->getOperation(), std::move(arguments)); }

Functional::Functional(graph::Node* node)
    : node_(node), schema_(&node->schema()), name_(schema_->name()), overload_(schema_->overload_name()) {
  for (std::size_t i = 0; i < schema_->arguments().size(); ++i) {
    const auto& formal = schema_->arguments()[i];
    if (formal.alias_info() && formal.alias_info()->isWrite() && (i == 0 || formal.is_out())) written_.push_back(i);
  }
  if (written_.empty()) return;
  if (!schema_->arguments()[written_.front()].is_out()) name_ = without_in_place_mark(name_);
  other_ = find_functional(name_, schema_->arguments());
  if (!other_) return;
  schema_ = &other_->schema();
  overload_ = schema_->overload_name();
}

bool Functional::is_view() const {
  // These return their argument itself where they have nothing to do, though their schemas do not say so.
  const bool may_return_self = name() == "type_as" || name().ends_with("dropout");
  return !schema_->is_mutable() && !schema_->returns().empty() && !schema_->arguments().empty() &&
         schema_->arguments().front().type()->kind() == TypeKind::TensorType &&
         (may_return_self || schema_->returns().front().alias_info());
}

bool Functional::has_lowering(const Table& table) const {
  return find_lowering({}, table) || table.find(name_ + ".complex");
}

const Lowering* Functional::find_lowering(const IValues& arguments, const Table& table) const {
  const auto is_complex = [](const IValue& leaf) { return term_in(leaf) && to_value(leaf).facts().is_complex; };
  if (any_leaf(c10::ivalue::Tuple::create(arguments), is_complex)) return table.find(name_ + ".complex");
  if (std::ranges::any_of(arguments, sequence_in)) return table.find(name_ + ".sequence");
  const bool takes_only_numbers =
      !schema_->arguments().empty() && std::ranges::all_of(schema_->arguments(), is_number_type);
  if (const auto* lowering = takes_only_numbers ? table.find(name_ + ".number") : nullptr) return lowering;
  return table.find(overload_.empty() ? name_ : name_ + "." + overload_);
}

IValues Functional::compute(IValues arguments, const Table& table, const Call::Site& site, bool folds_tensors) const {
  if (other_) arguments.resize(schema_->arguments().size());
  const auto* lowering = find_lowering(arguments, table);
  if (auto folded = fold(arguments, lowering != nullptr, folds_tensors)) return std::move(*folded);
  return lower(arguments, lowering, site);
}

std::optional<IValues> Functional::fold(const IValues& arguments, bool has_lowering, bool folds_tensors) const {
  const bool has_no_one_value = node_->isNondeterministic() || name().find("empty") != std::string_view::npos;
  if (has_no_one_value || schema_->is_mutable()) return std::nullopt;
  bool is_constant = true;
  bool reads_weights = false;
  IValues stack;
  for (const auto& argument : arguments) {
    stack.push_back(map_leaves(argument, [&](const IValue& leaf) -> IValue {
      if (!term_in(leaf)) return leaf;
      const auto& facts = term_in(leaf)->value.facts();
      is_constant = is_constant && (facts.scalar || facts.data);
      reads_weights = reads_weights || (facts.data && !facts.data->weight.empty());
      return is_constant ? tensor_of(to_value(leaf)) : at::Tensor();
    }));
  }
  // What is computed from a weight would be stored beside it, and without its name.
  const auto gives_tensors =
      std::ranges::any_of(node_->outputs(), [](auto* each) { return mentions_tensors(each->type()); });
  if (!is_constant || (reads_weights && gives_tensors && has_lowering)) return std::nullopt;

  const auto operands = element_count(stack);
  auto results = other_ ? run(other_->getOperation(), std::move(stack)) : run_natively(node_, std::move(stack));
  const auto most = folds_tensors ? std::max(largest_folded, operands) : 1;
  if (has_lowering && element_count(results) > most) return std::nullopt;
  for (auto& result : results) result = imported(result);
  return results;
}

IValues Functional::lower(const IValues& arguments, const Lowering* lowering, const Call::Site& site) const {
  if (!lowering) throw Missing();
  std::vector<std::pair<std::string, Argument>> named;
  for (std::size_t i = 0; i < arguments.size(); ++i)
    named.emplace_back(i < schema_->arguments().size() ? schema_->arguments()[i].name() : "",
                       to_argument(arguments[i]));
  const auto result = (*lowering)(Call(std::move(named), site));

  const auto outputs = node_->outputs();
  if (outputs.size() == 1) return {as_declared(result, outputs.front()->type())};
  const auto values =
      std::holds_alternative<Values>(result) ? std::get<Values>(result) : Values{std::get<Value>(result)};
  IValues results;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto value = i < values.size() ? values[i] : Value();
    if (!value.exists() && outputs[i]->hasUses())
      throw Unsupported("its result " + std::to_string(i) + " has no ONNX form");
    results.push_back(as_declared(value, outputs[i]->type()));
  }
  return results;
}

}  // namespace kiln::onnx
