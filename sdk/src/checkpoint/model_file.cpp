// Reads what is stored along with a model, in the extra files of TorchScript or a .pt2.
#include <charconv>
#include <format>

#include <kiln/checkpoint/loading_rules.hpp>
#include <kiln/format/contents.hpp>
#include <kiln/stage/conventions.hpp>
#include <kiln/support/json.hpp>

#include "checkpoint/conversions.hpp"
#include "files/readers.hpp"
#include "model/capture_record.hpp"

namespace kiln {
namespace {

std::map<std::string, Bytes> stored_along(const Bytes& model_file) {
  ZipArchive archive(model_file);
  for (const auto* marker : {"archive_format", "serialized_exported_program.json", "constants.pkl"}) {
    if (archive.enter_folder_of(marker)) break;
  }
  return extra_files(archive);
}

Bytes from_hexadecimal(std::string_view digits) {
  std::string bytes;
  for (std::size_t i = 0; i + 1 < digits.size(); i += 2) {
    unsigned char byte = 0;
    std::from_chars(&digits[i], &digits[i + 1] + 1, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return Bytes::owning(std::move(bytes));
}

binding::LoadingRules parse_rules(const Json& json) {
  binding::LoadingRules rules{.are_known = true};
  json.at("versions").get_to(rules.versions);
  json.at("plain_versions").get_to(rules.plain_versions);
  json.at("untrained").get_to(rules.untrained);
  json.at("unsaved").get_to(rules.unsaved);
  json.at("settings").get_to(rules.settings);
  const auto read_optional = [&](const char* key, auto& member) {
    if (json.contains(key)) json[key].get_to(member);
  };
  read_optional("unread", rules.unread);
  read_optional("other_settings", rules.other_settings);
  read_optional("processor_settings", rules.processor_settings);
  read_optional("subfolders", rules.subfolders);
  read_optional("shared_layers", rules.shared_layers);
  read_optional("base_name", rules.base_name);
  read_optional("awaited_checkpoint", rules.awaited_checkpoint);
  read_optional("awaited_files", rules.awaited_files);
  read_optional("awaited_adapter", rules.awaited_adapter);
  read_optional("has_merged_adapter", rules.has_merged_adapter);
  if (json.contains("quantization")) rules.quantization = json["quantization"].dump();
  if (json.contains("labels")) rules.labels = json["labels"].get<std::size_t>();
  for (const auto& [key, saved] : json.at("extra_state").items())
    rules.extra_state[key] = read_data(from_hexadecimal(saved.get<std::string>()));
  for (const auto& layout : json.at("layouts")) {
    auto& conversions = rules.layouts.emplace_back(layout.at("layer").get<std::string>()).conversions;
    for (const auto& each : layout.at("conversions")) conversions.push_back(binding::parse_conversion(each));
  }
  return rules;
}

Conventions parse_conventions(const Json& json) {
  const auto preprocessing = json.value("preprocessing", Json::object()).get<Literal>();
  return {json.value("labels", Names()), json.value("activation", ""),
          preprocessing.as<Literal::Table>() ? *preprocessing.as<Literal::Table>() : Literal::Table()};
}

/// A default one if the record lacks that entry.
template <class Entry>
Entry read_entry(const Bytes& model_file, const char* key, Entry (*parse)(const Json&)) {
  const auto files = stored_along(model_file);
  const auto record = files.find("kiln.json");
  try {
    const auto json = record == files.end() ? Json() : parse_json(record->second.view);
    return json.contains(key) ? parse(json[key]) : Entry();
  } catch (const Json::exception& error) {
    throw Error(std::format("the model file's capture record is damaged: {}", error.what()), "capture the model again");
  }
}

}  // namespace

Metadata users_extra_files(const Bytes& model_file) {
  Metadata files;
  for (const auto& [name, content] : stored_along(model_file)) {
    if (!is_part_of_record(name) && name != signature_file) files.emplace(name, content.view);
  }
  return files;
}

binding::LoadingRules binding::read_loading_rules(const Bytes& model_file) {
  return read_entry(model_file, "loading", parse_rules);
}

Conventions read_conventions(const Bytes& model_file) {
  return read_entry(model_file, "conventions", parse_conventions);
}

Metadata labels_as_metadata(const Context& context) {
  const auto* known = context.find(model_conventions);
  return known && !known->labels.empty() ? Metadata{{"labels", dump(Json(known->labels))}} : Metadata();
}

}  // namespace kiln
