#include "state/freshness.hpp"

#include <algorithm>

#include <kiln/staging.hpp>
#include <kiln/support/folders.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/store.hpp>

#include "document/plugin_files.hpp"

namespace kiln {
namespace {

bool depends_on_working_directory(const Setting& setting) {
  const auto* text = setting.as<std::string>();
  return (text && setting.is_from_command_line && !text->starts_with('/') && !places::is_remote(*text)) ||
         std::ranges::any_of(setting.members, depends_on_working_directory);
}

std::string resolved_options(const Job& job) {
  Names parts = job.newest;  // A record must have them, or it could stop no rollback.
  for (const auto& member : job.document.members) {
    if (member.key == "vars") continue;
    parts.push_back(member.key + " = " + to_string(member.literal()));
    if (depends_on_working_directory(member)) parts.push_back(std::filesystem::current_path());
  }
  return join(parts, "\n");
}

}  // namespace

Fingerprint Freshness::fingerprint(const Job& job) {
  auto paths = programs_;
  std::ranges::copy(job.plugins(), std::back_inserter(paths));
  Fingerprint print{text_hash(resolved_options(job))};
  for (const auto& path : paths) {
    for (const auto& file : std::filesystem::is_directory(path) ? libraries_in(path) : std::vector{path})
      print.programs[file.filename()] += hash_of(file);
  }
  return print;
}

std::variant<Record, std::string> Freshness::judge(const std::filesystem::path& record_path, const Fingerprint& now) {
  try {
    auto record = read_record(record_path);
    require_unchanged(record, now);
    Staging::is_idle(record_path);  // Which clears what a killed run left beside it.
    if (wants_sha256_) add_sha256(record, record_path);
    return record;
  } catch (const StoreError&) {
    throw;  // A run would meet the same.
  } catch (const std::exception& reason) {
    return reason.what();
  }
}

const std::string& Freshness::hash_of(const std::filesystem::path& path) {
  if (!hashes_.contains(path)) {
    const bool has_content = places::is_file(path) || (places::is_folder(path) && has_manifest(path));
    const auto stamp = places::is_remote(path) ? "" : change_stamp(path);
    hashes_[path] = has_content ? content_hash(path) : places::exists(path) ? "no file" : "";
    if (has_content && !stamp.empty()) lately_hashed_[path] = {stamp, hashes_[path]};
  }
  return hashes_[path];
}

void Freshness::require_unchanged(const Record& record, const Fingerprint& now) {
  if (record.fingerprint.options.empty()) throw Error("its artifact was refused in a later run");
  if (record.fingerprint.options != now.options) throw Error("its options have changed");
  if (const auto [old, current] = std::ranges::mismatch(record.fingerprint.programs, now.programs);
      old != record.fingerprint.programs.end() || current != now.programs.end()) {
    throw Error("kiln or a plugin has changed: " + (current != now.programs.end() ? current : old)->first);
  }
  for (const auto& [path, hash] : record.outputs) {
    if (!hash.empty() && !places::exists(path)) throw Error("the artifact " + display(path) + " is missing");
  }
  for (const auto& [kind, files] : {std::pair{"source", &record.sources}, {"artifact", &record.outputs}}) {
    for (const auto& [path, hash] : *files) {
      if (hash_of(path) == hash) continue;
      const auto* change = hash.empty() ? "has appeared" : hash_of(path).empty() ? "is missing" : "has changed";
      throw Error(join({"the", kind, display(path), change}, " "));
    }
  }
  for (const auto& [path, seconds] : record.age_limits) {
    if (age_of(path) > seconds) throw Error(display(path) + " has passed its age limit");
  }
  for (const auto& path : record.locks) {
    if (!Staging::is_idle(path)) throw Error("another run is writing " + display(path));
  }
}

/// A run without a report leaves it out.
void Freshness::add_sha256(Record& record, const std::filesystem::path& record_path) {
  bool has_added = false;
  for (auto& [target, result] : record.artifacts) {
    if (!result.sha256.empty()) continue;
    const auto digests = digests_of(result.path);
    if (digests.content_hash != hash_of(result.path))
      throw Error("the artifact " + display(result.path) + " has changed");
    result.sha256 = digests.sha256;
    has_added = true;
  }
  try {
    if (has_added) write_record(record_path, record);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next report works it out again
  }
}

std::string record_name(const Job& job, Names assignments) {
  auto targets = job.targets;
  std::ranges::sort(targets);
  std::ranges::sort(assignments);
  const auto pipeline = std::filesystem::weakly_canonical(job.pipeline.parent_path()) / job.pipeline.filename();
  return text_hash(dump({pipeline, job.identity, targets, assignments})) + ".json";
}

}  // namespace kiln
