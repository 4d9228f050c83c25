#include "state/record.hpp"

#include <kiln/staging.hpp>
#include <kiln/support/mapped_file.hpp>

namespace kiln {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record::File, path, hash)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record::Artifact, target, result)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record::Warning, stage, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record::Progress, picked, step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Record, fingerprint, sources, outputs, age_limits, artifacts, locks,
                                                warnings, progress)

namespace {

constexpr int record_version = 1;

}  // namespace

Record read_record(const std::filesystem::path& path) {
  if (!places::exists(path)) throw Error("no success is on record with these options");
  try {
    const auto json = parse_json(map_file(path).view);
    if (json.at("version") != record_version) throw Error("its record is of another version");
    // A record that has lost a source but still parses would keep a stale artifact for good.
    if (json.at("checksum") == text_hash(dump(json.at("record")))) return json["record"].get<Record>();
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): reported below
  }
  throw Error("its record is damaged");
}

void write_record(const std::filesystem::path& path, const Record& record) {
  const Json content = record;
  replace_file(
      path, dump({{"version", record_version}, {"checksum", text_hash(dump(content))}, {"record", content}}, 1) + "\n");
}

void withdraw_record(const std::filesystem::path& path) try {
  auto record = read_record(path);
  record.fingerprint.options.clear();
  write_record(path, record);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the run has failed already, and mostly has no record
}

}  // namespace kiln
