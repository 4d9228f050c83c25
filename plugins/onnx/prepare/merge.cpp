#include "prepare/merge.hpp"

#include <algorithm>

#include <kiln/onnx/arithmetic.hpp>

namespace kiln::onnx {
namespace {

bool is_uninitialised(const IValue& value) { return term_in(value) && term_in(value)->is_uninitialised; }

bool is_number(const IValue& value) { return value.isBool() || value.isInt() || value.isDouble(); }

bool is_among_constants(const IValue& value) {
  return is_number(value) || (choice_in(value) && !is_open_choice(value));
}

/// The tensors or numbers that one side has: none, one, or the items of a list.
Values samples_in(const IValue& side) {
  Values samples;
  if (is_uninitialised(side)) return samples;
  for (const auto& item : side.isList() ? side.toListRef() : c10::ArrayRef(side)) {
    samples.push_back(to_value(item));
    if (!samples.back().exists()) throw Unsupported("a value would be None on one path and not on another");
    if (side.isList() && samples.back().facts().is_number)
      throw Unsupported("the length of a list of numbers would depend on the run");
  }
  return samples;
}

Value::Facts common_facts(const IValue& first, const IValue& second, const Branch* branch) {
  const auto samples = joined(samples_in(first), samples_in(second));
  const auto& some = samples.front().facts();
  Value::Facts facts{.type = some.is_number ? common_type(samples) : some.type,
                     .shape = some.shape,
                     .is_number = some.is_number,
                     .is_sequence = first.isList() || second.isList(),
                     .is_complex = some.is_complex};
  for (const auto& sample : samples) {
    if (!facts.is_number && (sample.type() != facts.type || sample.facts().is_complex != facts.is_complex))
      throw Unsupported("the type of a tensor would depend on the run");
    facts.shape = common_shape(facts.shape.value(), sample.shape());
  }
  // A symbol that only one side has may mean nothing outside it.
  if (samples_in(first).empty() || samples_in(second).empty()) {
    for (auto& dim : *facts.shape) {
      if (!branch || !branch->builder.is_visible(dim.symbol)) dim.symbol.clear();
    }
  }
  return facts;
}

}  // namespace

bool are_same(const IValue& a, const IValue& b) {
  if (is_number(a) || a.isString() || a.isDevice()) return a.tagKind() == b.tagKind() && a == b;
  const Term* first = term_in(a);
  const Term* second = term_in(b);
  return a.isSameIdentity(b) ||
         (first && second && !first->cell && !second->cell && first->value.exists() && first->value.is(second->value));
}

IValues members_of(const IValue& tuple) { return tuple.toTupleRef().elements().vec(); }

IValue tuple_of(IValues members) { return c10::ivalue::Tuple::create(std::move(members)); }

Effects::Effects(Aliases& aliases, const IValues& reachable) : aliases_(aliases), cell_count_(aliases.cells().size()) {
  for (const auto& value : reachable) collect(value);
}

void Effects::collect(const IValue& value) {
  if (value.isList() || value.isGenericDict() || value.isObject()) {
    if (std::ranges::any_of(containers_, [&](const IValue& known) { return known.isSameIdentity(value); })) return;
    containers_.push_back(value);
  }
  IValues members;
  if (value.isList()) members = value.toListRef().vec();
  if (value.isTuple()) members = members_of(value);
  if (value.isObject()) members = value.toObjectRef().slots();
  if (const auto* choice = choice_in(value)) members = {choice->yes, choice->no};
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) members.push_back(entry.value());
  }
  for (const auto& member : members) collect(member);
}

IValue Effects::capture() const {
  IValues state(aliases_.cells().begin(), aliases_.cells().begin() + static_cast<std::ptrdiff_t>(cell_count_));
  for (const auto& container : containers_) {
    if (container.isList()) state.emplace_back(container.toList().copy());
    if (container.isGenericDict()) state.emplace_back(container.toGenericDict().copy());
    if (container.isObject()) state.push_back(tuple_of(container.toObjectRef().slots()));
  }
  return tuple_of(std::move(state));
}

void Effects::restore(const IValue& state) const {
  const auto& saved = state.toTupleRef().elements();
  std::copy_n(saved.begin(), cell_count_, aliases_.cells().begin());
  for (std::size_t i = 0; i < containers_.size(); ++i) {
    const auto& container = containers_[i];
    const auto& content = saved[cell_count_ + i];
    if (container.isList()) {
      container.toList().clear();
      container.toList().append(content.toList().copy());
    } else if (container.isGenericDict()) {
      container.toGenericDict().clear();
      for (const auto& entry : content.toGenericDict()) container.toGenericDict().insert(entry.key(), entry.value());
    } else {
      const auto slots = members_of(content);
      for (std::size_t slot = 0; slot < slots.size(); ++slot) container.toObject()->setSlot(slot, slots[slot]);
    }
  }
}

Value Difference::value_of(const IValue& side, const Aliases& aliases) const {
  const auto present = aliases.read(side);
  if (const Term* sequence = sequence_in(present)) return sequence->value;
  if (facts.is_sequence) return sequence_of(samples_in(present), Value(facts));
  if (!is_uninitialised(present)) return marked(cast(to_value(present), facts.type), false);
  Values sizes;
  for (const auto& dim : facts.shape.value()) sizes.emplace_back(dim.size.value_or(0));
  return full(sizes, 0, facts.type);
}

void Difference::settle(const Value& value, Aliases& aliases) const {
  merged->value = value;
  const auto has_cell = [](const IValue& side) { return term_in(side) && term_in(side)->cell; };
  if (has_cell(first) || has_cell(second)) aliases.allocate_uncertain(*merged, first, second);
}

Merged::Merged(const IValue& first, const IValue& second, const Branch& branch) {
  const auto effects = merge(members_of(first).back(), members_of(second).back());
  branch_ = &branch;
  state = tuple_of({merge(members_of(first).front(), members_of(second).front()), effects});
  branch_ = nullptr;
}

IValue Merged::merge(const IValue& first, const IValue& second) {
  if (are_same(first, second)) return first;
  if (is_uninitialised(first)) return one_sided(second, false);
  if (is_uninitialised(second)) return one_sided(first, true);
  if (!branch_) return merge_alike(first, second);
  if (first.isBool() && second.isBool()) {
    Term flag;
    flag.value = as_number(first.toBool() ? branch_->condition : !branch_->condition);
    flag.choice = choice_between(first, second);
    return wrap(std::move(flag));
  }
  const auto count = differences.size();
  try {
    auto merged = merge_alike(first, second);
    if (is_among_constants(first) && is_among_constants(second))
      term_in(merged)->choice = choice_between(first, second);
    return merged;
  } catch (const Unsupported& error) {
    differences.resize(count);
    Term open;
    open.why_unreadable = error.what();
    open.choice = choice_between(first, second);
    return wrap(std::move(open));
  }
}

Choice Merged::choice_between(const IValue& first, const IValue& second) {
  return {from_value(as_number(branch_->condition)), one_sided(first, true), one_sided(second, false)};
}

IValue Merged::one_sided(const IValue& value, bool is_first) {
  const auto passed_out = [&](const IValue& leaf) {
    return is_first ? add_difference(leaf, uninitialised()) : add_difference(uninitialised(), leaf);
  };
  if (sequence_in(value)) return passed_out(value);
  return map_leaves(value, [&](const IValue& leaf) {
    const Term* term = term_in(leaf);
    if (!term || is_unknown(leaf)) return leaf;
    if (!branch_) return passed_out(leaf);
    if (!term->choice) {
      const auto content = term->cell ? to_value(branch_->aliases.cells()[*term->cell]) : term->value;
      const bool is_from_outside = !term->view && content.exists() && branch_->builder.is_visible(content);
      return is_from_outside && branch_->builder.is_visible(term->value) ? leaf : passed_out(leaf);
    }
    const auto& [condition, yes, no] = *term->choice;
    auto outside = is_open_choice(leaf) ? wrap(*term) : passed_out(leaf);
    term_in(outside)->choice = {one_sided(condition, is_first), one_sided(yes, is_first), one_sided(no, is_first)};
    return outside;
  });
}

IValue Merged::merge_alike(const IValue& first, const IValue& second) {
  if (is_unknown(first) || is_unknown(second)) {
    has_new_unknowns = has_new_unknowns || !is_unknown(first);
    return is_unknown(first) ? first : second;
  }
  const auto is_leaf = [](const IValue& side) { return term_in(side) || is_number(side); };
  return is_leaf(first) && is_leaf(second) ? add_difference(first, second) : merge_containers(first, second);
}

IValue Merged::merge_containers(const IValue& first, const IValue& second) {
  if (first.isList() && second.isList()) {
    if (sequence_in(first) && sequence_in(first) == sequence_in(second)) return first;
    if (sequence_in(first) || sequence_in(second) || first.toListRef().size() != second.toListRef().size())
      return any_leaf(second, is_unknown) ? second : add_difference(first, second);
    auto list = first.toList().copy();
    for (std::size_t i = 0; i < list.size(); ++i) list.set(i, merge(list.get(i), second.toListRef()[i]));
    return list;
  }
  if (first.isTuple() && second.isTuple()) {
    auto members = members_of(first);
    for (std::size_t i = 0; i < members.size(); ++i)
      members[i] = merge(members[i], second.toTupleRef().elements().at(i));
    return tuple_of(std::move(members));
  }
  if (first.isGenericDict() && second.isGenericDict()) {
    auto dict = first.toGenericDict().copy();
    const auto other = second.toGenericDict();
    bool has_same_keys = dict.size() == other.size();
    for (const auto& entry : dict) has_same_keys = has_same_keys && other.contains(entry.key());
    if (!has_same_keys) throw Unsupported("the keys of a dictionary would depend on the run");
    for (const auto& entry : dict) entry.setValue(merge(entry.value(), other.at(entry.key())));
    return dict;
  }
  const auto kind = [](const IValue& side) { return term_in(side) ? "a tensor or number" : side.tagKind(); };
  throw Unsupported("a value would be " + kind(first) + " on one path and " + kind(second) +
                    " on another, which ONNX cannot choose between");
}

IValue Merged::add_difference(const IValue& first, const IValue& second) {
  auto facts = common_facts(first, second, branch_);
  auto placeholder = facts;
  placeholder.name = "undecided";
  auto merged = from_value(Value(placeholder));
  differences.push_back({first, second, facts.is_sequence ? sequence_in(merged) : term_in(merged), std::move(facts)});
  return merged;
}

}  // namespace kiln::onnx
