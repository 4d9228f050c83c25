#include "state/record.hpp"

#include <algorithm>
#include <set>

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

std::set<std::string> hashes_of_sources(const Record& record) {
  std::set<std::string> hashes;
  for (const auto& source : record.sources) hashes.insert(source.hash);
  return hashes;
}

/// Either may have had more targets than the other, and so more sources.
bool share_an_export(const Record& one, const Record& other) {
  const auto ones = hashes_of_sources(one);
  const auto others = hashes_of_sources(other);
  return std::ranges::find_first_of(one.locks, other.locks) != one.locks.end() &&
         (std::ranges::includes(ones, others) || std::ranges::includes(others, ones));
}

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

void withdraw_records(const std::filesystem::path& own_path, const Record& refused) {
  if (!places::is_visible(own_path.parent_path())) return;
  for (const auto& path : places::entries(own_path.parent_path())) {
    try {
      auto record = read_record(path);
      if (path != own_path && !share_an_export(record, refused)) continue;
      record.fingerprint.options.clear();
      write_record(path, record);
    } catch (const Error&) {
      continue;  // A damaged record keeps no job from running.
    }
  }
}

}  // namespace kiln
