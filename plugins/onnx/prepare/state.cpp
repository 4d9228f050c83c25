#include "prepare/state.hpp"

#include <algorithm>
#include <set>

#include "prepare/merge.hpp"

namespace kiln::onnx {
namespace {

/// The operators that use a value or what is written over it.
struct Uses {
  void add(const graph::Value* value) {
    static const std::set<std::string_view> blind{"aten::__is__",  "aten::__isnot__", "aten::dim",  "aten::size",
                                                  "prim::SetAttr", "prim::device",    "prim::dtype"};
    for (const auto& [user, position] : value->uses()) {
      const std::string_view name = user->kind().toQualString();
      const auto* schema = user->maybeSchema();
      const auto* alias =
          schema && position == 0 && !schema->arguments().empty() ? schema->arguments().front().alias_info() : nullptr;
      const bool writes = alias && alias->isWrite();
      if (writes) writers.insert(name);
      if (writes || name == "aten::detach" || name == "prim::unchecked_cast") {
        for (const graph::Value* result : user->outputs()) add(result);
      } else if (!blind.contains(name) || (name == "prim::SetAttr" && !is_put_back(user, value))) {
        readers.insert(name);
      }
    }
  }

  /// `self.count += 1` assigns the tensor that it has changed in place.
  static bool is_put_back(const graph::Node* assignment, const graph::Value* value) {
    while (!value->node()->inputs().empty() && value->node()->kind() != c10::prim::GetAttr)
      value = value->node()->input(0);
    return value->node()->kind() == c10::prim::GetAttr &&
           value->node()->s(c10::attr::name) == assignment->s(c10::attr::name);
  }

  /// A table with `max_norm` scales its rows as it looks them up, which gives the same however often it is done.
  bool only_look_up_limited_rows() const {
    const std::set<std::string_view> lookups{"aten::embedding", "aten::embedding_bag"};
    return writers == std::set<std::string_view>{"aten::embedding_renorm_"} && std::ranges::includes(lookups, readers);
  }

  std::set<std::string_view> readers;
  std::set<std::string_view> writers;
};

}  // namespace

void State::add(const std::string& name, const IValue& value) {
  if (!attributes_.contains(name)) attributes_[name] = {value, present_leaves(value), value};
}

void State::note_load(const std::string& name, const IValue& value, const graph::Value* result) {
  auto& attribute = attributes_.at(name);
  if (value.isSameIdentity(attribute.first) || are_same(value, attribute.first)) attribute.loads.push_back(result);
}

void State::note_assignment(const std::string& name, const IValue& value) { attributes_.at(name).last = value; }

IValues State::present_leaves(const IValue& value) const {
  IValues leaves;
  any_leaf(aliases_.read(value), [&](const IValue& leaf) {
    const bool has_slots = leaf.isObject() && !leaf.isCustomClass();
    const auto parts = has_slots ? present_leaves(tuple_of(leaf.toObjectRef().slots())) : IValues{leaf};
    leaves.insert(leaves.end(), parts.begin(), parts.end());
    return false;
  });
  return leaves;
}

bool State::has_changed(const Attribute& attribute) const {
  try {
    return !std::ranges::equal(attribute.first_leaves, present_leaves(attribute.last), are_same);
  } catch (const Unsupported&) {
    return true;  // It may have been written to through another tensor.
  }
}

Names State::kept_between_calls() const {
  Names names;
  for (const auto& [name, attribute] : attributes_) {
    if (!has_changed(attribute)) continue;
    Uses uses;
    for (const graph::Value* load : attribute.loads) uses.add(load);
    if (!uses.readers.empty() && !uses.only_look_up_limited_rows()) names.push_back(name);
  }
  return names;
}

}  // namespace kiln::onnx
