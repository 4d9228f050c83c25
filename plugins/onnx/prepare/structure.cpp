// The nodes that compute nothing: they build and take apart containers and objects, and read attributes.
#include <algorithm>
#include <set>

#include <torch/csrc/jit/api/function_impl.h>

#include <kiln/onnx/arithmetic.hpp>

#include "prepare/evaluator.hpp"

namespace kiln::onnx {
namespace {

namespace prim = c10::prim;

/// Nodes with no bearing on the outputs.
bool is_ignored(const graph::Node* node) {
  static const std::set<std::string_view> names{"prim::Print",
                                                "prim::Enter",
                                                "prim::Exit",
                                                "aten::warn",
                                                "aten::set_grad_enabled",
                                                "aten::_assert_tensor_metadata"};
  return names.contains(node->kind().toQualString());
}

bool may_be_none(const IValue& value) {
  const auto* choice = choice_in(value);
  return choice ? may_be_none(choice->yes) || may_be_none(choice->no) : value.isNone();
}

/// A value of the type that a term has in a real run.
IValue specimen(const IValue& leaf) {
  if (!term_in(leaf)) return leaf;
  const auto value = to_value(leaf);
  return value.facts().is_number ? from_value(as_number(scalar(value.type(), 0.0))) : IValue(at::empty({}));
}

IValue construct_list(const graph::Node* node, const IValues& items) {
  c10::impl::GenericList list(node->output()->type()->containedType(0));
  for (const auto& item : items) list.push_back(item);
  return list;
}

IValue construct_dict(const graph::Node* node, const IValues& pairs) {
  const auto& type = node->output()->type();
  c10::impl::GenericDict dict(type->containedType(0), type->containedType(1));
  for (std::size_t i = 0; i < pairs.size(); i += 2) {
    if (term_in(pairs[i])) throw Unsupported("the keys of a dictionary would depend on the run");
    dict.insert_or_assign(pairs[i], pairs[i + 1]);
  }
  return dict;
}

/// TorchScript narrows an optional type where it has proved that the value is not None, which rules that side out.
IValue narrowed(const IValue& value, const c10::TypePtr& type) {
  if (c10::NoneType::get()->isSubtypeOf(*type) || type->is_module()) return value;
  if (value.isNone()) throw Raises("a value is None");
  if (may_be_none(value)) throw Unsupported(term_in(value)->why_unreadable);
  return value;
}

/// `Tensor.tolist`, for which TorchScript passes the depth and the type of the items.
IValue nested_list(const Value& tensor, const c10::TypePtr& type) {
  if (tensor.rank() == 0)
    return from_value(as_number(cast(tensor, type->cast<c10::FloatType>() ? Type::Double
                                             : type->cast<c10::IntType>() ? Type::Int64
                                                                          : Type::Bool)));
  const auto constant = tensor_of(tensor);
  c10::impl::GenericList list(type->containedType(0));
  for (const auto i : counting(0, tensor.fixed_extent(0)))
    list.push_back(nested_list(constant.defined() ? constant_of(constant[i]) : take(tensor, 0, i), list.elementType()));
  return list;
}

}  // namespace

std::optional<IValues> Evaluator::run_structural(graph::Node* node, const IValues& inputs) {
  const auto kind = node->kind();
  const auto one = [](IValue result) { return IValues{std::move(result)}; };
  if (is_ignored(node)) return IValues(node->outputs().size());
  switch (kind) {
    case prim::Constant:
      if (node->output()->type()->cast<c10::FunctionType>()) return one({});
      return one(aliases_.allocate(imported(torch::jit::toIValue(node->output()).value())));
    case prim::Uninitialized: return one(uninitialised());
    case prim::ListConstruct: return one(construct_list(node, inputs));
    case prim::TupleConstruct: return one(tuple_of(inputs));
    case prim::DictConstruct: return one(construct_dict(node, inputs));
    case prim::unchecked_cast: return one(narrowed(inputs.front(), node->output()->type()));
    case prim::device: return one(c10::Device(c10::kCPU));
    case prim::RaiseException: throw Raises(inputs.front().isString() ? inputs.front().toStringRef() : "an exception");
    case prim::CreateObject: {
      const auto type = node->output()->type()->expect<c10::ClassType>();
      return one(c10::ivalue::Object::create({type->compilation_unit(), type}, type->numAttributes()));
    }
    default: break;
  }
  // Text that quotes a tensor or a size is only ever a message.
  if ((kind == c10::aten::format || kind == c10::aten::str) && any_leaf(tuple_of(inputs), term_in))
    return one(inputs.front().isString() ? inputs.front() : IValue("{}"));

  static const std::set<c10::Symbol> of_first_input{prim::GetAttr,    prim::SetAttr,     prim::CallMethod,
                                                    prim::ListUnpack, prim::TupleUnpack, prim::TupleIndex,
                                                    prim::isinstance, prim::tolist};
  if (!of_first_input.contains(kind)) return std::nullopt;
  const auto& first = inputs.front();
  if (is_unknown(first)) return unknown_results(node);
  if (is_open_choice(first)) throw Unsupported(term_in(first)->why_unreadable);
  switch (kind) {
    case prim::ListUnpack: return unpack_list(first, node->outputs().size());
    case prim::TupleUnpack: return members_of(first);
    case prim::TupleIndex:
      if (term_in(inputs[1])) throw Unsupported("its index into a tuple is computed");
      return run_natively(node, inputs);
    case prim::tolist: return one(nested_list(to_value(aliases_.read(first)), node->output()->type()));
    case prim::isinstance: {
      const auto type = map_leaves(first, specimen).type();
      return one(
          std::ranges::any_of(node->tys(c10::attr::types), [&](const auto& each) { return type->isSubtypeOf(*each); }));
    }
    default: return access_attribute(node, inputs);
  }
}

/// An item of a list of views, such as `chunk` gives, is a view too.
IValue Evaluator::item_of(const Term& sequence, const Value& index) {
  const auto step = [index](const Value& items) { return emit("SequenceAt", {items, index}); };
  if (!sequence.cell) return aliases_.allocate(from_value(step(sequence.value)));
  const auto present = aliases_.read(wrap(sequence));
  return is_unknown(present) ? present
                             : aliases_.view(sequence, step(sequence_in(present)->value), "select", true, step);
}

IValues Evaluator::unpack_list(const IValue& list, std::size_t count) {
  const auto message = "a list is unpacked into " + count_of(count, "value");
  const Term* sequence = sequence_in(list);
  if (!sequence && list.toListRef().size() != count) throw Raises(message);
  if (!sequence) return list.toListRef().vec();
  builder_.assume(emit("SequenceLength", {sequence->value}) == count, message);
  IValues items;
  while (items.size() < count) items.push_back(item_of(*sequence, items.size()));
  return items;
}

IValues Evaluator::access_attribute(graph::Node* node, const IValues& inputs) {
  const auto& key = node->s(c10::attr::name);
  if (inputs.front().isObject() && !inputs.front().isCustomClass()) {
    const auto object = inputs.front().toObject();
    if (node->kind() == prim::GetAttr) return {object->getAttr(key)};
    if (node->kind() == prim::CallMethod)
      return run_block(torch::jit::toGraphFunction(object->type()->getMethod(key)).optimized_graph()->block(), inputs);
    object->setAttr(key, inputs[1]);
    return {};
  }
  const auto layer = graph::attribute_name(node->input(0));
  if (!layer || node->kind() == prim::CallMethod)
    throw Unsupported("it uses a layer that is chosen at run time, or a class written in C++");
  const auto name = child_name(*layer, key);
  auto& attribute = weights_.attribute(name);
  state_.add(name, attribute);
  if (node->kind() == prim::GetAttr) {
    if (has_started_) state_.note_load(name, attribute, node->output());
    return {attribute};
  }
  if (subgraph_depth_ > 0)
    throw Unsupported("it assigns to an attribute within a branch or loop that depends on the inputs");
  state_.note_assignment(name, attribute = inputs[1]);
  return {};
}

IValues Evaluator::run_container_operator(graph::Node* node, const IValues& inputs) {
  const auto& schema = node->schema();
  bool is_native = true;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& type = schema.arguments().at(i).type();
    // A container may hold a choice, but what is asked of one depends on its side.
    if (is_open_choice(inputs[i]) && !schema.is_mutable()) throw Unsupported(term_in(inputs[i])->why_unreadable);
    if (type->kind() == c10::TypeKind::VarType || type->kind() == c10::TypeKind::OptionalType) {
      is_native = is_native && (type->hasFreeVariables() || !term_in(inputs[i]));
      continue;
    }
    if (is_unknown(inputs[i])) return unknown_results(node);
    const bool reads_items = !type->hasFreeVariables() && schema.name() != "aten::len";
    is_native =
        is_native && !sequence_in(inputs[i]) && !term_in(inputs[i]) && !(reads_items && any_leaf(inputs[i], term_in));
  }
  if (is_native) return run_natively(node, inputs);

  const auto operands = aliases_.read(all_resolved(tuple_of(inputs)));
  if (any_leaf(operands, is_unknown)) return unknown_results(node);
  if (const Term* sequence = sequence_in(inputs.front()); sequence && node->kind() == c10::aten::__getitem__)
    return {item_of(*sequence, to_value(inputs[1]))};
  auto results =
      Functional(node).lower(members_of(operands), setting_.table.find(schema.name() + ".sequence"), site_of(node));
  if (!schema.is_mutable()) return members_of(aliases_.allocate(tuple_of(results)));
  inputs.front().toList().clear();
  inputs.front().toList().append(aliases_.allocate(results.front()).toList());
  return {inputs.front()};
}

}  // namespace kiln::onnx
