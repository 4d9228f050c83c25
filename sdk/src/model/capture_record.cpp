#include "model/capture_record.hpp"

#include <format>

#include <kiln/json.hpp>

#include "files/readers.hpp"

namespace kiln {
namespace {

constexpr int newest_record = 1;

std::optional<Bytes> extra_file(const ZipArchive& archive, const std::string& name) {
  for (const auto* folder : {"extra/", "extra_files/"}) {
    if (archive.contains(folder + name)) return archive.read(folder + name);
  }
  return std::nullopt;
}

RecordedInput read_recorded_input(const Json& entry, const Datum* samples) {
  RecordedInput input{.spec = {.name = entry.at("name")}};
  if (entry.contains("value")) {
    input.spec.value = entry["value"].get<Literal>();
    return input;
  }
  input.spec.dtype = entry.at("dtype");
  auto& shape = input.spec.shape.emplace();
  for (const auto& size : entry.at("shape"))
    shape.push_back(size.is_string() ? Dimension{.axis = size} : Dimension{.offset = size});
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
  return record;
}

}  // namespace

std::optional<CaptureRecord> read_capture_record(const ZipArchive& archive) {
  const auto text = extra_file(archive, "kiln.json");
  if (!text) return std::nullopt;
  const auto samples = extra_file(archive, "kiln-samples.pt");
  try {
    return parse_record(Json::parse(text->view), samples ? read_data(*samples) : Datum());
  } catch (const Json::exception& error) {
    throw Error(std::format("its capture record is damaged: {}", error.what()), "capture the model again");
  }
}

}  // namespace kiln
