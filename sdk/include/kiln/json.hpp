#pragma once

// Literals as JSON, for code that links nlohmann/json itself.

#include <nlohmann/json.hpp>

#include <kiln/literal.hpp>
#include <kiln/overloaded.hpp>

namespace kiln {

using Json = nlohmann::ordered_json;

inline void to_json(Json& json, const Literal& literal) {
  std::visit(Overloaded{[&](const auto& value) { json = value; },
                        [&](const Literal::Table& table) {
                          json = Json::object();
                          for (const auto& [key, value] : table) json[key] = value;
                        }},
             literal.value);
}

inline void from_json(const Json& json, Literal& literal) {
  if (json.is_boolean()) literal.value = json.get<bool>();
  if (json.is_number_integer()) literal.value = json.get<std::int64_t>();
  if (json.is_number_float()) literal.value = json.get<double>();
  if (json.is_string()) literal.value = json.get<std::string>();
  if (json.is_array()) literal.value = json.get<Literal::List>();
  if (!json.is_object()) return;
  auto& table = literal.value.emplace<Literal::Table>();
  for (const auto& [key, value] : json.items()) table.emplace_back(key, value.get<Literal>());
}

/// Paths and names need not be valid UTF-8, which JSON must be.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kiln
