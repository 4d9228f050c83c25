#include "observers/merge.hpp"

#include <format>
#include <iostream>
#include <set>

#include <kiln/support/mapped_file.hpp>
#include <kiln/support/sources.hpp>

#include "document/glob.hpp"
#include "observers/report.hpp"
#include "observers/report_files.hpp"

namespace kiln {
namespace {

Json read_report(const std::filesystem::path& path) {
  try {
    auto report = parse_json(map_file(path).view);
    if (report.at("version") != report_version)
      throw Error(display(path) + " is of a later version", "upgrade kiln", Status::Invalid);
    // The earliest reports have none of these.
    Json whole{
        {"exit_status", report.at("status") == "failed" ? 1 : 0}, {"name", ""}, {"shard", nullptr}, {"seconds", 0}};
    whole.update(report);
    joined_reports({whole});  // Throws here, where the file can be named, if a field is missing.
    return whole;
  } catch (const Json::exception& error) {
    throw Error(std::format("{} is no report of kiln: {}", display(path), error.what()), {}, Status::Invalid);
  }
}

/// The shards whose tasks never ran, or were killed before they could report.
Names missing_shards(const std::vector<Json>& reports, const std::vector<std::filesystem::path>& paths) {
  std::set<std::size_t> seen;
  std::optional<std::size_t> count;
  for (std::size_t i = 0; i < reports.size(); ++i) {
    const Json& shard = reports[i]["shard"];
    if (shard.is_null()) continue;
    count = count.value_or(shard.at("count"));
    if (shard["count"] == *count && seen.insert(shard.at("index").get<std::size_t>()).second) continue;
    throw Error(std::format("{} is shard {}/{}, which does not go with the reports before it", display(paths[i]),
                            dump(shard["index"]), dump(shard["count"])),
                "name the reports of one submission, each once", Status::Invalid);
  }
  Names missing;
  for (std::size_t index = 0; index < std::min(count.value_or(0), most_shards); ++index) {
    if (!seen.contains(index)) missing.push_back(std::format("{}/{}", index, *count));
  }
  return missing;
}

/// No shell matches a pattern in a store.
std::vector<std::filesystem::path> named_reports(const CommandLine& line) {
  std::vector<std::filesystem::path> paths;
  for (const auto& given : line.shard_reports) {
    const auto matches = places::is_remote(given) ? expand_glob({}, given) : Names{given};
    if (matches.empty()) throw Error("no report matches " + display(given), "check the path", Status::Invalid);
    paths.insert(paths.end(), matches.begin(), matches.end());
  }
  return paths;
}

}  // namespace

Status merge_reports(const CommandLine& line) {
  const auto paths = named_reports(line);
  Sources sources;
  for (const auto& path : paths) sources.add(path);
  for (const auto& file : report_files(line)) sources.require_spared(file.path, "the merge");

  std::vector<Json> reports;
  double seconds = 0;
  for (const auto& path : paths) seconds += reports.emplace_back(read_report(path))["seconds"].get<double>();
  if (const auto missing = missing_shards(reports, paths); !missing.empty()) {
    Report absent("", std::nullopt);
    absent.notify(event::Failed{Status::Failed, "there is no report of the shard " + list_names(missing)});
    reports.emplace_back(absent.json())["jobs"].clear();
  }
  auto merged = joined_reports(reports);
  merged.update({{"name", reports.front()["name"]}, {"shard", nullptr}, {"seconds", seconds}});

  for (const auto& file : report_files(line)) file.write(merged);
  if (line.report_paths.empty()) std::cout << dump(merged, 2) << '\n' << std::flush;
  if (merged["error"].is_string()) std::cerr << "error: " << printable(merged["error"]) << '\n';
  return merged["exit_status"];
}

}  // namespace kiln
