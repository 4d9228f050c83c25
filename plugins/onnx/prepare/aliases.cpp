#include "prepare/aliases.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <kiln/onnx/arithmetic.hpp>

namespace kiln::onnx {
namespace {

bool is_tensor(const Term* term) {
  return term && term->value.exists() && !term->value.facts().is_number && !term->value.facts().is_sequence;
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// A reshape that merges no dimensions is a view, whatever the strides are.
bool only_splits(Shape from, Shape to) {
  std::erase(from, Dim{1});
  std::erase(to, Dim{1});
  auto next = to.begin();
  for (const auto& dim : from) {
    if (next == to.end()) return false;
    auto merged = *next++;
    while (merged.size && merged.size < dim.size && next != to.end() && next->size) *merged.size *= *next++->size;
    if (merged != dim) return false;
  }
  return true;
}

}  // namespace

IValue Aliases::allocate(const IValue& result) {
  return map_leaves(result, [&](const IValue& leaf) {
    if (!is_tensor(term_in(leaf))) return leaf;
    Term term;
    term.value = term.viewed = to_value(leaf);
    term.cell = cells_.size();
    cells_.push_back(from_value(term.value));
    return wrap(std::move(term));
  });
}

void Aliases::allocate_uncertain(Term& term, const IValue& first, const IValue& second) {
  term = *term_in(allocate(from_value(term.value)));
  std::set<std::size_t> others;
  for (const Term* source : {term_in(first), term_in(second)}) {
    if (!source || !source->cell) continue;
    others.insert(*source->cell);
    for (auto [rival, end] = rivals_.equal_range(*source->cell); rival != end; ++rival) others.insert(rival->second);
    for (const auto& spared : spared_copies_) {
      if (spared.source == source->cell || spared.copy == source->cell) others.insert({spared.source, spared.copy});
    }
  }
  for (const auto other : others) rivals_.insert({{*term.cell, other}, {other, *term.cell}});
}

IValue Aliases::view(const Term& base, const Value& result, std::string_view name, bool is_on_first_axis, View step) {
  const auto source = present_value(base);
  const bool may_merge = is_among(name, {"flatten", "reshape", "reshape_as"});
  const bool copies = !base.is_dense && (is_among(name, {"contiguous", "ravel"}) ||
                                         (may_merge && !only_splits(source.shape(), result.shape())));
  if (result.type() != source.type()) return allocate(from_value(result));
  View whole_view = [first = base.view, then = std::move(step)](const Value& whole) {
    return then(first ? first(whole) : whole);
  };
  if (copies) {
    spared_copies_.push_back({base.cell.value(), cells_.size(), std::move(whole_view), !may_merge});
    return allocate(from_value(result));
  }

  Term term = base;
  term.value = result;
  term.viewed = to_value(cells_[base.cell.value()]);
  if (result.is(source)) return wrap(std::move(term));
  const bool reshapes = is_among(
      name, {"flatten", "ravel", "reshape", "reshape_as", "squeeze", "unflatten", "unsqueeze", "view", "view_as"});
  const bool cuts = is_among(name, {"chunk", "narrow", "select", "slice", "split", "split_with_sizes", "unbind"});
  term.is_dense = base.is_dense && (reshapes || (cuts && is_on_first_axis));
  term.is_reshape = base.is_reshape && reshapes;
  term.view = std::move(whole_view);
  return wrap(std::move(term));
}

Value Aliases::present_value(const Term& tensor) const {
  const Term& content = *term_in(cells_[tensor.cell.value()]);
  if (!content.why_unreadable.empty()) throw Unsupported(content.why_unreadable);
  if (!content.value.exists() || !tensor.view) return content.value;
  return content.value.is(tensor.viewed) ? tensor.value : tensor.view(content.value);
}

IValue Aliases::read(const IValue& value) const {
  return map_leaves(value, [&](const IValue& leaf) {
    const Term* term = term_in(leaf);
    if (!term || !term->cell) return leaf;
    const auto present = present_value(*term);
    return present.exists() ? from_value(present) : unknown();
  });
}

void Aliases::write(Term& tensor, const Value& content) {
  auto& cell = cells_[tensor.cell.value()];
  const auto before = to_value(cell);
  if (!content.exists() || !before.exists()) {
    cell = unknown();
    return;
  }
  tensor.viewed = !tensor.view ? content
                  : tensor.is_reshape
                      ? marked(reshape(marked(content, false), before.sizes()), before.facts().is_complex)
                      : write_through(before, tensor.view, content);
  tensor.value = content;
  store(*tensor.cell, tensor.viewed);
}

void Aliases::store(std::size_t cell, const Value& content, const SparedCopy* came_by) {
  cells_[cell] = from_value(content);
  for (auto [rival, end] = rivals_.equal_range(cell); rival != end; ++rival) make_unreadable(rival->second);

  // What this adds is dead code unless the other tensor is read again.
  for (const auto& spared : spared_copies_) {
    if (&spared == came_by || (spared.source != cell && spared.copy != cell)) continue;
    const auto other = spared.source == cell ? spared.copy : spared.source;
    const auto [source, copy] = std::pair(to_value(cells_[spared.source]), to_value(cells_[spared.copy]));
    if (!source.exists() || !copy.exists()) continue;
    // A model that writes to a copy of a weight means to leave the weight alone.
    if (other == spared.source && source.facts().data) continue;
    try {
      const auto shared = other == spared.copy ? spared.view(source) : write_through(source, spared.view, copy);
      const auto kept = to_value(cells_[other]);
      const auto either = where(spared.is_view(source), marked(shared, false), marked(kept, false));
      store(other, marked(with_shape(either, kept.shape()), kept.facts().is_complex), &spared);
    } catch (const Unsupported&) {
      make_unreadable(other);
    }
  }
}

void Aliases::make_unreadable(std::size_t cell) {
  Term unreadable;
  unreadable.why_unreadable =
      "whether an earlier in-place operator changed its operand depends on the run: `clone()` the tensor before "
      "writing to it";
  cells_[cell] = wrap(unreadable);
}

void Aliases::close_from(std::size_t first_cell) {
  std::erase_if(spared_copies_, [&](const SparedCopy& spared) {
    if (spared.copy >= first_cell) rivals_.insert({{spared.copy, spared.source}, {spared.source, spared.copy}});
    return spared.copy >= first_cell;
  });
}

Value Aliases::SparedCopy::is_view(const Value& source_content) const {
  const auto places = places_in(source_content, view);
  const auto steps = [](const Value& x, std::int64_t axis) {
    return flatten(slice(x, axis, 1, {}) - slice(x, axis, 0, -1));
  };
  if (must_be_dense) return all_of(steps(flatten(places), 0) == 1);
  Value has_strides = true;
  for (const auto axis : counting(0, places.rank()))
    has_strides = has_strides && all_of(steps(places, axis) == slice(steps(places, axis), 0, 0, 1));
  return has_strides;
}

}  // namespace kiln::onnx
