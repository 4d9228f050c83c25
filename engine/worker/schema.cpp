#include "worker/schema.hpp"

#include <format>

#include <kiln/support/json.hpp>
#include <kiln/support/registry.hpp>

#include "config/choices.hpp"

namespace kiln {
namespace {

// What the engine reads itself. A test holds these keys against those that `kiln check` accepts.
constexpr auto frame = R"({
  "$schema": "http://json-schema.org/draft-07/schema#",
  "title": "A kiln pipeline",
  "type": "object",
  "additionalProperties": false,
  "properties": {
    "name": {"description": "What logs and metrics call the pipeline.", "type": "string"},
    "seed": {"description": "The same seed and sources give the same bytes.", "type": "integer", "minimum": 0},
    "vars": {"description": "Values for ${name}, which --set overrides.", "type": "object"},
    "matrix": {"description": "One job for each combination: lists of values, or { glob = ... }.", "type": "object",
               "additionalProperties": {"type": ["array", "object", "string"]}},
    "axes": {"description": "The example size of each dynamic axis, or both of its sizes.", "type": "object",
             "additionalProperties": {"type": ["integer", "array", "string"]}},
    "plugins": {"description": "More plugin files or folders.", "type": ["array", "string"], "items": {"type": "string"}},
    "op_libraries": {"description": "Libraries of custom operators that the model needs.", "type": ["array", "string"],
                     "items": {"type": "string"}},
    "input": {"description": "The example inputs.", "type": "array", "items": {"$ref": "#/definitions/input"}},
    "stage": {"description": "The stages that all targets share.", "type": "array", "items": {"$ref": "#/definitions/stage"}},
    "target": {"description": "Each goes on from the shared stages, on its own copy.", "type": "array",
               "items": {"$ref": "#/definitions/target"}}
  },
  "definitions": {
    "variable": {"type": "string", "pattern": "\\$\\{.+\\}"},
    "input": {
      "type": "object", "additionalProperties": false, "required": ["name"],
      "properties": {
        "name": {"description": "The argument that it is for.", "type": "string"},
        "shape": {"description": "Sizes, and names for dynamic axes.", "type": "array", "items": {"type": ["integer", "string"]}},
        "dtype": {"description": "The type of its elements.", "type": "string"},
        "range": {"description": "Of generated values, upper end excluded.", "type": "array", "minItems": 2, "maxItems": 2},
        "file": {"description": "A real batch: .npy, .npz, safetensors or torch.save.", "type": "string"},
        "key": {"description": "The entry of the file, if not the input's name.", "type": "string"},
        "value": {"description": "A literal: text, numbers or nested lists."}
      }
    },
    "target": {
      "type": "object", "additionalProperties": false, "required": ["name", "stage"],
      "properties": {
        "name": {"description": "What --target and the report call it.", "type": "string"},
        "enabled": {"description": "Whether it runs.", "type": "boolean"},
        "stage": {"description": "Its own stages.", "type": "array", "items": {"$ref": "#/definitions/stage"}}
      }
    }
  }
})";

Json type_schema(OptionType type) {
  switch (type) {
    case OptionType::Boolean: return {{"type", "boolean"}};
    case OptionType::Integer: return {{"type", "integer"}};
    case OptionType::Number:
    case OptionType::CountOrFraction: return {{"type", "number"}};
    case OptionType::Text:
    case OptionType::Path: return {{"type", "string"}};
    case OptionType::PathList:
    case OptionType::TextList: return {{"type", {"array", "string"}}, {"items", {{"type", "string"}}}};
    case OptionType::IntegerList: return {{"type", "array"}, {"items", {{"type", {"integer", "string"}}}}};
    case OptionType::NumberList:
      return {{"type", {"array", "number", "string"}}, {"items", {{"type", {"number", "string"}}}}};
    case OptionType::Inputs: return {{"type", {"object", "array"}}, {"items", {{"$ref", "#/definitions/input"}}}};
    case OptionType::NameOrIndex: return {{"type", {"string", "integer"}}};
    case OptionType::Table: break;
  }
  return {{"type", "object"}};
}

Json option_schema(const Option& option) {
  auto schema = type_schema(option.type);
  schema["description"] = option.help;
  if (option.default_value) schema["default"] = *option.default_value;
  if (option.minimum) schema["minimum"] = *option.minimum;
  if (option.maximum) schema["maximum"] = *option.maximum;
  if (option.allowed.empty()) return schema;
  if (option.type == OptionType::Text) schema["enum"] = option.allowed;
  if (option.type == OptionType::TextList) schema["items"]["enum"] = option.allowed;
  if (option.type != OptionType::Table) return schema;
  for (const auto& key : option.allowed) schema["properties"][key] = Json::object();
  schema["additionalProperties"] = false;
  return schema;
}

/// Any value may be written as "${name}".
void allow_variables(Json& table) {
  for (auto& property : table["properties"]) {
    const bool is_free_text = !property.contains("enum") && property.value("type", Json("string")) == "string";
    if (is_free_text) continue;
    property = {{"description", property["description"]}, {"anyOf", {property, {{"$ref", "#/definitions/variable"}}}}};
  }
}

Json options_schema(const Declaration& declaration) {
  Json schema{{"properties", Json::object()}, {"required", Json::array()}};
  for (const auto& option : declaration.options()) {
    schema["properties"][option.name] = option_schema(option);
    if (option.is_required) schema["required"].push_back(option.name);
  }
  allow_variables(schema);
  return schema;
}

/// Matches a stage's table that names an extension or, failing that, has a path with one of its file extensions.
Json choosing_schema(const Choice& choice, const std::string& name) {
  auto ways = Json::array({{{"required", {choice.option}}, {"properties", {{choice.option, {{"const", name}}}}}}});
  for (const auto& ending : registry::aliases(choice.kind, name)) {
    ways.push_back({{"not", {{"required", {choice.option}}}},
                    {"required", {choice.path_option}},
                    {"properties", {{choice.path_option, {{"pattern", join(split(ending, '.'), "\\.") + "/?$"}}}}}});
  }
  return {{"anyOf", ways}};
}

/// The stage takes the options of every extension, but once the table tells which it is, only that one's.
void add_choice(const Choice& choice, Json& schema) {
  std::map<std::string, Json> by_extension;
  auto all = Json::object();
  for (const auto& chosen : alternatives(choice)) {
    const Json& own = by_extension[chosen.name] = options_schema(*chosen.declaration);
    for (const auto& [name, option] : own["properties"].items()) {
      if (!all.contains(name)) all[name] = option;
      if (all[name] != option) all[name] = {{"description", std::format("It depends on the {}.", choice.kind)}};
    }
  }
  for (auto& [extension, own] : by_extension) {
    for (const auto& [name, option] : all.items()) own["properties"].emplace(name, false);
    schema["allOf"].push_back({{"if", choosing_schema(choice, extension)}, {"then", own}});
  }
  for (const auto& [name, option] : all.items()) schema["properties"].emplace(name, Json(option));
}

Json stage_schema(const std::string& name, const Json& enabled) {
  const Step step(name);
  Json schema{{"type", "object"}, {"additionalProperties", false}};
  schema.update(options_schema(*step.declaration));
  schema["required"].insert(schema["required"].begin(), "use");
  for (const auto& choice : step.declaration->choices()) add_choice(choice, schema);
  schema["properties"]["use"] = {{"description", step.declaration->summary()}, {"const", name}};
  schema["properties"]["enabled"] = enabled;
  return schema;
}

}  // namespace

std::string pipeline_schema() {
  auto schema = Json::parse(frame);
  schema["definitions"]["input"]["properties"]["dtype"]["enum"] = input_dtypes();
  for (Json* table : {&schema, &schema["definitions"]["input"], &schema["definitions"]["target"]})
    allow_variables(*table);
  auto stages = Json::array();
  for (const auto& name : registry::names("stage"))
    stages.push_back(stage_schema(name, schema["definitions"]["target"]["properties"]["enabled"]));
  stages.push_back({{"required", {"use"}}, {"properties", {{"use", {{"$ref", "#/definitions/variable"}}}}}});
  schema["definitions"]["stage"]["oneOf"] = stages;
  return dump(schema, 2) + "\n";
}

}  // namespace kiln
