#include "model/capture_record.hpp"

#include <format>

#include <kiln/support/json.hpp>

#include "files/readers.hpp"

namespace kiln {
namespace {

constexpr int newest_record = 1;
constexpr const char* record_file = "kiln.json";
constexpr const char* samples_file = "kiln-samples.pt";

RecordedInput read_recorded_input(const Json& entry, const Datum* samples) {
  RecordedInput input{.spec = {.name = entry.at("name")}};
  if (entry.contains("value")) {
    input.spec.value = entry["value"].get<Literal>();
    return input;
  }
  input.spec.dtype = entry.at("dtype");
  input.spec.shape = entry.at("shape").get<std::vector<Dimension>>();
  input.may_be_zero = entry.value("may_be_zero", Names());
  const Datum* sample = samples ? samples->find(input.spec.name) : nullptr;
  if (sample && sample->as<at::Tensor>()) {
    input.sample = *sample->as<at::Tensor>();
    input.sizes = input.sample.sizes().vec();
  }
  return input;
}

CaptureRecord parse_record(const Json& json, const Datum& samples) {
  if (json.at("version") > newest_record) {
    throw Error(std::format("its capture record is of version {}, and this kiln reads up to {}", dump(json["version"]),
                            newest_record),
                "upgrade kiln, or capture the model again with this one");
  }
  CaptureRecord record{json.at("layers"), json.at("non_persistent_buffers")};
  for (const auto& [method, entries] : json.at("methods").items()) {
    auto& inputs = record.inputs[record.methods.emplace_back(method)];
    for (const auto& entry : entries) inputs.push_back(read_recorded_input(entry, samples.find(method)));
  }
  const auto guards = json.value("guards", Json::object());
  for (const auto& method : record.methods) {
    for (const auto& guard : guards.value(method, Json::array())) {
      record.size_limits[method].push_back({by_dimension(guard.at("condition"), shapes_of(record.inputs[method])),
                                            guard.value("source", Json()).is_null() ? "" : guard.at("source")});
    }
  }
  return record;
}

}  // namespace

std::map<std::string, Bytes> extra_files(const ZipArchive& archive) {
  std::map<std::string, Bytes> files;
  for (const auto& name : archive.names()) {
    if (name.starts_with("extra/") || name.starts_with("extra_files/"))
      files[name.substr(name.find('/') + 1)] = archive.read(name);
  }
  return files;
}

bool is_part_of_record(const std::string& extra_file) {
  return extra_file == record_file || extra_file == samples_file;
}

std::optional<CaptureRecord> read_capture_record(const ZipArchive& archive) {
  const auto files = extra_files(archive);
  if (!files.contains(record_file)) return std::nullopt;
  try {
    return parse_record(parse_json(files.at(record_file).view),
                        files.contains(samples_file) ? read_data(files.at(samples_file)) : Datum());
  } catch (const Json::exception& error) {
    throw Error(std::format("its capture record is damaged: {}", error.what()), "capture the model again");
  }
}

}  // namespace kiln
