#include <algorithm>
#include <format>

#include <kiln/files/datum.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/overloaded.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

std::vector<std::pair<std::string, const Datum*>> Datum::members() const {
  std::vector<std::pair<std::string, const Datum*>> found;
  if (const auto* sequence = as<Sequence>()) {
    for (const auto& item : sequence->items) found.emplace_back(std::to_string(found.size()), &item);
  } else if (const auto* mapping = as<Mapping>()) {
    for (const auto& [key, item] : mapping->entries) {
      if (const auto* text = key.as<std::string>()) found.emplace_back(*text, &item);
      if (const auto* number = key.as<std::int64_t>()) found.emplace_back(std::to_string(*number), &item);
    }
  }
  return found;
}

const Datum* Datum::find(std::string_view path) const {
  if (path.empty()) return this;
  for (const auto& [key, member] : members()) {
    if (key.empty() || !is_within(path, key)) continue;
    if (const auto* found = member->find(relative_name(path, key))) return found;
  }
  return nullptr;
}

const Datum& Datum::at(std::string_view path, std::string_view owner) const {
  if (const auto* found = find(path)) return *found;
  auto parent = parent_name(path);
  while (!find(parent)) parent = parent_name(parent);
  Names keys;
  for (const auto& [key, member] : find(parent)->members()) keys.push_back(child_name(parent, key));
  throw Error(std::format("{} has no entry `{}`", owner, path), suggest(path, keys));
}

NamedTensors tensors_in(const Datum& datum, const std::string& name) {
  if (const auto* tensor = datum.as<at::Tensor>()) return {{name, *tensor}};
  NamedTensors found;
  for (const auto& [key, member] : datum.members()) {
    std::ranges::move(tensors_in(*member, child_name(name, key)), std::back_inserter(found));
  }
  return found;
}

Datum to_datum(const Literal& literal) {
  return std::visit(Overloaded{
                        [](const auto& plain) { return Datum{plain}; },
                        [](const Literal::List& list) {
                          Datum::Sequence sequence;
                          for (const auto& item : list) sequence.items.push_back(to_datum(item));
                          return Datum{std::move(sequence)};
                        },
                        [](const Literal::Table& table) {
                          Datum::Mapping mapping;
                          for (const auto& [key, item] : table)
                            mapping.entries.emplace_back(Datum{key}, to_datum(item));
                          return Datum{std::move(mapping)};
                        },
                    },
                    literal.value);
}

}  // namespace kiln
