#include "enclosed.hpp"

#include <algorithm>
#include <format>

namespace kiln::images {
namespace {

/// Quotes that hold whatever is in the key.
std::string as_string_literal(const std::string& key) {
  std::string text = "\"";
  for (const unsigned char letter : key)
    text += std::isalnum(letter) != 0 ? std::string(1, static_cast<char>(letter)) : std::format("\\{:03o}", letter);
  return text + "\"";
}

/// The subscripts that lead to the leaf of this name. Nothing if there is none.
std::optional<std::string> subscripts_to(const c10::IValue& value, const std::string& name) {
  if (name.empty() || (value.isTensor() && name == "0"))
    return value.isTensor() ? std::optional<std::string>("") : std::nullopt;
  std::vector<std::tuple<std::string, std::string, c10::IValue>> members;
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const auto key = c10::str(entry.key());
      members.emplace_back(key, entry.key().isString() ? as_string_literal(key) : key, entry.value());
    }
  } else if (value.isList() || value.isTuple()) {
    for (const auto& item : value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef())
      members.emplace_back(std::to_string(members.size()), std::to_string(members.size()), item);
  }
  for (const auto& [key, subscript, member] : members) {
    if (const auto rest = is_within(name, key) ? subscripts_to(member, relative_name(name, key)) : std::nullopt)
      return std::format("[{}]{}", subscript, *rest);
  }
  return std::nullopt;
}

}  // namespace

Enclosed::Enclosed(const Context& context) {
  const Model& model = context.model();
  if (!model.has_entry_point({}))
    throw Error("the model has no `forward` to enclose", "choose its method with a `trace` stage before this one");
  own_ = context.for_entry_point(model.is_specialised() ? *model.specialised_to() : EntryPoint());
  arguments_ = model.signature({});
  std::erase_if(arguments_, [&](const c10::Argument& argument) {
    return std::ranges::none_of(example().arguments, [&](const auto& given) { return given.first == argument.name(); });
  });
  outputs_ = own_->reference().run(example());
}

Names Enclosed::output_names() const {
  Names names;
  for (const auto& [label, leaf] : flatten(outputs_)) names.push_back(output_name(label));
  return names;
}

bool Enclosed::has_output(const std::string& name) const { return std::ranges::count(output_names(), name) > 0; }

at::Tensor Enclosed::output(const std::string& name, const std::string& option) const {
  for (const auto& [label, leaf] : flatten(outputs_)) {
    if (output_name(label) == name && subscripts_to(outputs_, name)) return leaf.toTensor();
  }
  throw Error(std::format("the model has no output `{}`: its outputs are {}", name, list_names(output_names())),
              std::format("choose one of them with `{}`", option));
}

std::string Enclosed::output_in(const std::string& variable, const std::string& name) const {
  return variable + subscripts_to(outputs_, name).value();
}

}  // namespace kiln::images
