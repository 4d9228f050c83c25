#include "document/jobs.hpp"

#include <format>
#include <iostream>
#include <ranges>
#include <set>

#include <kiln/limits.hpp>
#include <kiln/support/mapped_file.hpp>

#include "document/secrets.hpp"
#include "document/variables.hpp"

namespace kiln {
namespace {

struct Axis {
  std::vector<Setting> values;  ///< Each has the axis's name for its key.
  bool holds_paths = false;
};

/// A faulty axis has one faulty value, so that the rest of the pipeline is still checked.
Axis read_matrix_axis(Setting entry, Variables& variables, Diagnostics& diagnostics) {
  variables.substitute(entry);
  Axis axis{.holds_paths = entry.find("glob") && entry.members.size() == 1};
  if (axis.holds_paths) {
    axis.values = variables.matches(entry);
  } else if (entry.kind == Setting::Kind::List && !entry.members.empty()) {
    axis.values = entry.members;
  } else if (!entry.has_fault()) {
    diagnostics.add(entry.span, std::format("`{}` must list at least one value", entry.key),
                    R"(write [0.3, 0.5], or { glob = "runs/*/best.pth" })");
  }
  if (axis.values.empty()) axis = {{{.kind = Setting::Kind::Faulty}}};
  for (auto& value : axis.values) value.key = entry.key;
  return axis;
}

Job job_at(std::size_t index, Job job, const std::vector<Axis>& axes, const Names& assignments) {
  const auto folder = job.pipeline.parent_path();
  std::vector<Setting> values;
  std::set<std::string> spellings;
  for (const auto& axis : axes | std::views::reverse) {
    const auto& value = values.emplace_back(axis.values[index % axis.values.size()]);
    index /= axis.values.size();
    spellings.insert(value.key + "=" + to_string(value.literal()));
    job.matrix.emplace(job.matrix.begin(), value.key,
                       axis.holds_paths ? Literal{display(value.path_from(folder))} : concealed_literal(value));
  }
  job.identity = join({spellings.begin(), spellings.end()}, "\n");
  Variables variables(job.document, assignments, folder, job.diagnostics);
  variables.set_matrix(values);
  variables.substitute_document(job.document);
  job.newest = variables.newest();
  job.picks = variables.picks();
  return job;
}

/// It works on a copy, so that each mistake is reported only once, later.
void announce_plugins(Job job, const JobRequest& request) {
  const auto plugins = std::ranges::find(job.document.members, "plugins", &Setting::key);
  if (plugins == job.document.members.end()) return;
  Variables(job.document, request.assignments, job.pipeline.parent_path(), job.diagnostics).substitute(*plugins);
  for (const auto& path : job.plugins()) {
    if (std::error_code ignored; std::filesystem::exists(path, ignored)) request.on_plugin(path);
  }
}

}  // namespace

std::vector<std::filesystem::path> Job::plugins() const {
  const Setting* listed = document.find("plugins");
  if (!listed) return {};
  std::vector<std::filesystem::path> paths;
  for (const auto& item : listed->kind == Setting::Kind::List ? listed->members : std::vector{*listed}) {
    if (item.as<std::string>()) paths.push_back(item.path_from(pipeline.parent_path()));
  }
  return paths;
}

std::string Job::name() const {
  const Setting* given = document.find("name");
  return given && given->as<std::string>() ? to_text(concealed_literal(*given)) : pipeline.stem().string();
}

std::string Job::label() const {
  Names parts;
  for (const auto& [key, value] : matrix) parts.push_back(key + " = " + to_text(value));
  return join(parts, ", ");
}

bool Job::is_in_shard(std::size_t index, std::size_t count) const {
  return std::stoull(text_hash(identity).substr(0, 16), nullptr, 16) % count == index;
}

std::vector<Job> read_jobs(const JobRequest& request) {
  const auto text =
      request.pipeline == "-" ? Bytes::owning({std::istreambuf_iterator(std::cin), {}}) : map_file(request.pipeline);
  return parse_jobs(text.view, request);
}

std::vector<Job> parse_jobs(std::string_view text, const JobRequest& request) {
  if (text.size() > limits::pipeline_bytes) {
    throw Error(std::format("{} is larger than {}, so it is no pipeline", display(request.pipeline),
                            format_bytes(limits::pipeline_bytes)),
                "name the pipeline's TOML file, and keep large inputs in a `file`", Status::Invalid);
  }
  const auto name = places::is_remote(request.pipeline) ? display(request.pipeline) : request.pipeline.string();
  Job common{std::filesystem::absolute(places::located(request.pipeline)), request.targets, {}, {name, text}};
  common.document = parse_document(text, common.diagnostics);
  if (request.on_plugin) announce_plugins(common, request);

  std::vector<Axis> axes;
  std::size_t count = 1;
  Variables variables(common.document, request.assignments, common.pipeline.parent_path(), common.diagnostics);
  const Setting* matrix = common.document.find("matrix");
  const auto entries = matrix && matrix->kind == Setting::Kind::Table ? matrix->members : std::vector<Setting>();
  for (const auto& entry : entries) {
    count *= axes.emplace_back(read_matrix_axis(entry, variables, common.diagnostics)).values.size();
    if (count <= limits::jobs) continue;
    common.diagnostics.add(entry.key_span, std::format("[matrix] makes more than {} jobs", limits::jobs),
                           "split the sweep");
    common.diagnostics.throw_if_any();
  }
  // A long list would otherwise be copied once for each of its values.
  if (!axes.empty())
    std::erase_if(common.document.members, [](const Setting& member) { return member.key == "matrix"; });

  std::vector<Job> jobs;
  while (jobs.size() < count) {
    const auto& job = jobs.emplace_back(job_at(jobs.size(), common, axes, request.assignments));
    if (job.document.bytes() > limits::sweep_bytes / count) {
      throw Error("the jobs of [matrix] take more than " + format_bytes(limits::sweep_bytes), "split the sweep",
                  Status::Invalid);
    }
  }
  return jobs;
}

}  // namespace kiln
