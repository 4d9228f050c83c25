#include "prepare/terms.hpp"

namespace kiln::onnx {

IValue wrap(Term term) { return IValue::make_capsule(c10::make_intrusive<Term>(std::move(term))); }

Term* term_in(const IValue& value) {
  return value.isCapsule() ? dynamic_cast<Term*>(value.toCapsule().get()) : nullptr;
}

Term* sequence_in(const IValue& list) {
  Term* only = list.isList() && list.toListRef().size() == 1 ? term_in(list.toListRef().front()) : nullptr;
  return only && only->value.exists() && only->value.facts().is_sequence ? only : nullptr;
}

IValue unknown() { return wrap({}); }

bool is_unknown(const IValue& value) { return term_in(value) && !term_in(value)->value.exists() && !choice_in(value); }

IValue uninitialised() {
  Term filler;
  filler.is_uninitialised = true;
  return wrap(std::move(filler));
}

const Choice* choice_in(const IValue& value) {
  const Term* term = term_in(value);
  return term && term->choice ? &*term->choice : nullptr;
}

bool is_open_choice(const IValue& value) { return choice_in(value) && !term_in(value)->value.exists(); }

IValue from_value(const Value& value) {
  if (!value.exists()) return {};
  if (value.facts().is_number && value.facts().scalar) {
    if (value.type() == Type::Bool) return value.as_int() != 0;
    return value.is_floating() ? IValue(value.as_double()) : IValue(value.as_int());
  }
  Term term;
  term.value = value;
  if (!value.facts().is_sequence) return wrap(std::move(term));
  c10::impl::GenericList list(c10::TensorType::get());
  list.push_back(wrap(std::move(term)));
  return list;
}

Value to_value(const IValue& leaf) {
  if (is_open_choice(leaf)) throw Unsupported(term_in(leaf)->why_unreadable);
  if (const Term* term = term_in(leaf)) return term->value;
  if (leaf.isBool()) return leaf.toBool();
  if (leaf.isInt()) return leaf.toInt();
  if (leaf.isDouble()) return leaf.toDouble();
  if (leaf.isNone() || leaf.isDevice()) return {};
  throw Unsupported("ONNX has no value of the kind " + leaf.tagKind());
}

IValue map_leaves(const IValue& value, const std::function<IValue(const IValue&)>& function) {
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const auto& item : value.toListRef()) list.push_back(map_leaves(item, function));
    // A term that stood for all the items may have been replaced by them.
    return sequence_in(value) && list.get(0).isList() ? list.get(0) : list;
  }
  if (value.isTuple()) {
    IValues items;
    for (const auto& item : value.toTupleRef().elements()) items.push_back(map_leaves(item, function));
    return c10::ivalue::Tuple::create(std::move(items));
  }
  if (!value.isGenericDict()) return function(value);
  auto dict = value.toGenericDict().copy();
  for (const auto& entry : dict) entry.setValue(map_leaves(entry.value(), function));
  return dict;
}

bool any_leaf(const IValue& value, const std::function<bool(const IValue&)>& predicate) {
  bool found = false;
  map_leaves(value, [&](const IValue& leaf) {
    found = found || predicate(leaf);
    return leaf;
  });
  return found;
}

}  // namespace kiln::onnx
