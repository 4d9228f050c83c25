#pragma once

// Literals as JSON, for code that links nlohmann/json itself.

#include <algorithm>

#include <nlohmann/json.hpp>

#include <kiln/inputs.hpp>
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

inline void to_json(Json& json, const Dimension& size) {
  json = size.axis.empty() ? Json(size.offset) : Json(size.axis);
}

inline void from_json(const Json& json, Dimension& size) {
  size = json.is_string() ? Dimension{.axis = json} : Dimension{.offset = json};
}

/// Paths and names need not be valid UTF-8, which JSON must be.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// Names come from files. They must not be able to steer the terminal, or make a log invalid UTF-8.
inline std::string printable(const std::string& raw) {
  auto text = Json::parse(dump(Json(raw))).get<std::string>();
  std::ranges::replace_if(text, [](unsigned char c) { return (c < 0x20 && c != '\n' && c != '\t') || c == 0x7F; }, '?');
  return text;
}

}  // namespace kiln
