#include <algorithm>
#include <atomic>
#include <format>

#include <kiln/data/examples.hpp>
#include <kiln/model/values.hpp>
#include <kiln/support/error.hpp>

namespace kiln {
namespace {

using Group = std::pair<std::string, std::vector<NamedInput>>;

/// Inputs by the next part of their names below `parent`, in order of first appearance.
std::vector<Group> group_below(const std::string& parent, const std::vector<NamedInput>& inputs) {
  std::vector<Group> groups;
  for (const auto& input : inputs) {
    const auto rest = relative_name(input.name, parent);
    const auto key = rest.substr(0, rest.find('.'));
    auto group = std::ranges::find(groups, key, &Group::first);
    if (group == groups.end()) group = groups.insert(group, {key, {}});
    group->second.push_back(input);
  }
  return groups;
}

c10::IValue build(const std::string& name, const c10::TypePtr& declared, const std::vector<NamedInput>& inputs);

/// The member of a tuple or list, named by its index or its field.
c10::IValue build_member(const std::string& name, const c10::TypePtr& type, std::size_t index,
                         const std::vector<Group>& groups) {
  const auto tuple = type->cast<c10::TupleType>();
  const auto member_type = type->containedType(tuple ? index : 0);
  const auto field = tuple && tuple->schema() ? tuple->schema()->arguments()[index].name() : std::to_string(index);
  for (const auto& [key, members] : groups) {
    if (key == field || key == std::to_string(index)) return build(child_name(name, key), member_type, members);
  }
  if (c10::NoneType::get()->isSubtypeOf(*member_type)) return {};
  throw Error(std::format("no input gives `{}.{}`, a member of {}", name, field, type->annotation_str()));
}

c10::IValue build(const std::string& name, const c10::TypePtr& declared, const std::vector<NamedInput>& inputs) {
  if (inputs.size() == 1 && inputs.front().name == name) {
    auto value = inputs.front().value(declared);
    if (value.type()->isSubtypeOf(*declared)) return value;
    throw Error(
        std::format("the input `{}` is {}, but its argument takes {}", name, value.type()->annotation_str(),
                    declared->annotation_str()),
        std::format("give a literal with `value`, or name the members of the argument `{0}.0` or `{0}.key`", name));
  }
  const auto type = unwrap_optional(declared);
  const auto groups = group_below(name, inputs);
  if (const auto dict_type = type->cast<c10::DictType>()) {
    c10::impl::GenericDict dict(dict_type->getKeyType(), dict_type->getValueType());
    for (const auto& [key, members] : groups) {
      const bool is_number = dict.keyType()->kind() == c10::TypeKind::IntType;
      dict.insert(is_number ? c10::IValue(std::int64_t{std::stoll(key)}) : key,
                  build(child_name(name, key), dict.valueType(), members));
    }
    return dict;
  }
  if (type->cast<c10::ListType>()) {
    c10::impl::GenericList list(type->containedType(0));
    while (list.size() < groups.size()) list.push_back(build_member(name, type, list.size(), groups));
    return list;
  }
  if (const auto tuple = type->cast<c10::TupleType>(); tuple && groups.size() <= tuple->elements().size()) {
    std::vector<c10::IValue> members;
    while (members.size() < tuple->elements().size())
      members.push_back(build_member(name, type, members.size(), groups));
    return c10::ivalue::Tuple::createNamed(std::move(members), tuple);
  }
  throw Error(std::format("the input `{}` names a member that {} does not have", inputs.back().name,
                          declared->annotation_str()));
}

}  // namespace

std::uint64_t next_example_id() {
  static std::atomic<std::uint64_t> last_id;
  return ++last_id;
}

Example bind_inputs(const Model& model, const EntryPoint& entry, const std::vector<NamedInput>& inputs) {
  auto open = model.signature(entry);
  Names names;
  for (const auto& argument : open) names.push_back(argument.name());
  const auto call = std::format("`{}({})`", child_name(entry.layer, entry.method), join(names, ", "));

  for (const auto& [fixed, value] : entry.fixed_arguments) {
    if (std::erase_if(open, [&](const auto& argument) { return argument.name() == fixed; }) > 0) continue;
    throw Error(std::format("`predict_params` fixes `{}`, which is no argument of {}", fixed, call),
                model.capture() == Capture::Scripted
                    ? suggest(fixed, names)
                    : "a capture bakes non-tensor arguments in: set it there, or script the model");
  }

  const auto groups = group_below("", inputs);
  if (groups.size() > open.size()) {
    throw Error(
        std::format("the pipeline has {} for {}", count_of(groups.size(), "input"), call),
        "pick among them with `input_key` of `trace`, or name the members of one argument `batch.ids` or `pair.0`");
  }
  const auto named = [&](const Group& group) { return std::ranges::find(open, group.first, &c10::Argument::name); };
  const bool by_name = std::ranges::all_of(groups, [&](const Group& group) { return named(group) != open.end(); });

  Example example{.id = next_example_id(), .entry = entry};
  for (const auto& group : groups) {
    const auto& argument = by_name ? *named(group) : open[example.arguments.size()];
    example.arguments.emplace_back(argument.name(), build(group.first, argument.type(), group.second));
  }
  return example;
}

}  // namespace kiln
