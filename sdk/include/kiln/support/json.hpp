#pragma once

// Literals as JSON, for code that links nlohmann/json itself.

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include <kiln/limits.hpp>
#include <kiln/support/dimension.hpp>
#include <kiln/support/literal.hpp>
#include <kiln/support/overloaded.hpp>

namespace kiln {

/// JSON whose objects keep their order.
using Json = nlohmann::ordered_json;

/// Parses JSON from a file. The library parses to any depth, but copies and prints by recursion.
template <class Parsed = Json>
Parsed parse_json(std::string_view text, bool throws_on_syntax = true) {
  std::int64_t depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); i += in_string && text[i] == '\\' ? 2 : 1) {
    if (text[i] == '"') in_string = !in_string;
    if (!in_string && (text[i] == ']' || text[i] == '}')) --depth;
    if (!in_string && (text[i] == '[' || text[i] == '{') && std::cmp_greater(++depth, limits::nesting))
      throw limits::exceeded("its JSON is nested more than " + std::to_string(limits::nesting) + " deep");
  }
  return Parsed::parse(text, nullptr, throws_on_syntax);
}

/// The library calls this and the next three by itself.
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
