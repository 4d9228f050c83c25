#include "supervisor/supervisor.hpp"

#include <algorithm>
#include <format>
#include <iostream>
#include <set>

#include <kiln/support/places.hpp>
#include <kiln/support/store.hpp>

#include "cli/installation.hpp"
#include "document/plugin_files.hpp"
#include "state/freshness.hpp"
#include "supervisor/cpus.hpp"
#include "supervisor/stopping.hpp"
#include "supervisor/stores.hpp"

namespace kiln {
namespace {

std::vector<std::filesystem::path> programs_of(const CommandLine& line) {
  auto programs = plugin_search_path(private_folder(), line.plugin_paths);
  for (const auto* own : {"kiln-worker", "../libkiln_core.so", "../libkiln_sdk.so", "../libkiln_engine.so"})
    programs.push_back(private_folder() / own);
  return programs;
}

/// Zero leaves the choice to OpenMP's own variable.
int threads_for(const CommandLine& line, std::size_t width) {
  if (line.threads > 0 || std::getenv("OMP_NUM_THREADS")) return line.threads;
  return std::max(1, usable_cpus() / static_cast<int>(width));
}

}  // namespace

Supervisor::Supervisor(CommandLine line, char* const* arguments)
    : line_(std::move(line)),
      log_(line_.least_level, line_.json_log),
      own_log_(log_, {}),
      report_(line_.pipeline.stem(), line_.shard),
      pool_(arguments, line_.timeout, [this] { log_.tick(); }) {}

Status Supervisor::perform() {
  using enum CommandLine::Command;
  std::vector<Job> jobs;
  if (line_.pipeline == "-" && std::filesystem::is_regular_file("/dev/stdin")) sources_.add("/dev/stdin");
  if (line_.command == Run || line_.command == Check) attempt([&] { jobs = own_jobs(); }, Status::Invalid);
  catch_stop_signals();
  attempt(
      [&] {
        if (line_.command != Run && line_.command != Check) perform_command();
        if (!jobs.empty() && line_.command == Run) run_jobs(jobs);
        if (!jobs.empty() && line_.command == Check) print_plans(jobs);
      },
      Status::Failed);
  report_.fail_unfinished();
  drop_harmful_reports();
  for (const auto& file : report_files_) attempt([&] { file.write(report_.json()); }, Status::Failed);
  return report_.status();
}

std::vector<Job> Supervisor::own_jobs() const {
  const bool is_stored_folder = places::is_remote(line_.pipeline) && places::is_folder(line_.pipeline);
  return read_jobs({is_stored_folder ? line_.pipeline / "kiln.toml" : line_.pipeline, line_.assignments, line_.targets,
                    seek_stores_in});
}

bool Supervisor::attempt(const std::function<void()>& step, Status on_failure) {
  try {
    step();
    return true;
  } catch (const StoreError& error) {
    // The state, the sources and the report may all meet the same fault.
    if (!report_.has_error(error.what())) notify(event::Failed{error.status(), error.what()});
  } catch (const std::exception& error) {
    notify(event::Failed{status_of(error) == Status::TryLater ? Status::TryLater : on_failure, error.what()});
  }
  return false;
}

void Supervisor::notify(const Event& event) {
  own_log_.notify(event);
  report_.notify(event);
}

void Supervisor::perform_command() {
  pool_.perform(1, 1, [&](std::size_t) {
    return Task{{Order::Kind::Command}, [&](const Event& event) { notify(event); }, [](const Reply&) {}};
  });
}

void Supervisor::print_plans(const std::vector<Job>& jobs) {
  const auto plan = check(jobs);
  if (!plan) return;
  std::cout << *plan;
  if (jobs.front().matrix.empty()) return;
  std::cout << std::format("That is the first of {}:\n", count_of(jobs.size(), "job"));
  for (const auto& job : jobs) std::cout << printable("  " + job.label() + "\n");
}

std::optional<std::string> Supervisor::check(const std::vector<Job>& jobs) {
  std::set<std::string> mistakes;  // Most are the same in every job.
  return survey(jobs, [&](const Job& job, const event::Failed& failed, const std::string& kind) {
    constexpr std::size_t most_shown = 20;
    if (!mistakes.insert(kind).second || mistakes.size() > most_shown) return;
    JobLog(log_, job).notify(failed);
    report_.notify(failed);
  });
}

std::optional<std::string> Supervisor::survey(const std::vector<Job>& jobs, const OnMistake& on_mistake) {
  std::optional<std::string> first_plan;
  std::vector<std::pair<const Job*, std::string>> outputs;
  std::size_t planned = 0;
  pool_.perform(jobs.size(), 1, [&](std::size_t index) {
    const Job& job = jobs[index];
    const auto hear = [&](const Event& event) {
      if (const auto* failed = std::get_if<event::Failed>(&event)) on_mistake(job, *failed, failed->text);
    };
    const auto finish = [&](const Reply& reply) {
      first_plan = first_plan.value_or(reply.plan);
      planned += reply.plan.empty() ? 0 : 1;
      for (const auto& path : reply.sources) sources_.add(path);
      for (const auto& path : reply.outputs) outputs.emplace_back(&job, path);
    };
    return Task{{Order::Kind::Check, job}, hear, finish};
  });
  knows_sources_ = planned == jobs.size();

  for (const auto& [job, path] : outputs) writers_.emplace(file_identity(path), job->label());
  bool is_sound = knows_sources_;
  std::set<std::string> written;
  for (const auto& [job, path] : outputs) {
    try {
      sources_.require_spared(path, "this job");
      if (const auto folder = written_folder_around(path))
        throw Error(std::format("{} is in {}, which a job replaces whole", display(path), display(*folder)),
                    "choose another path");
      if (!written.insert(file_identity(path)).second) {
        throw Error(std::format("the job {} writes {} too", writers_.at(file_identity(path)), display(path)),
                    "put each ${matrix.name} in the path, or its .stem or .parent");
      }
    } catch (const Error& clash) {
      on_mistake(*job, {Status::Invalid, clash.what()}, "clash");
      is_sound = false;
    }
  }
  return is_sound ? first_plan : std::nullopt;
}

std::optional<std::filesystem::path> Supervisor::written_folder_around(const std::filesystem::path& path) const {
  for (auto folder = std::filesystem::absolute(path).parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (writers_.contains(file_identity(folder))) return folder;
  }
  return std::nullopt;
}

bool Supervisor::drop_harmful_reports() {
  const auto is_harmful = [&](const ReportFile& file) {
    return !attempt([&] { require_harmless(file); }, Status::Invalid);
  };
  return std::erase_if(report_files_, is_harmful) == 0;
}

void Supervisor::require_harmless(const ReportFile& file) const {
  sources_.require_spared(file.path, file.flag());
  if (places::is_remote(file.path) && (!file.path.has_filename() || places::is_folder(file.path)))
    throw Error(std::format("{} names {}, which is a folder", file.flag(), display(file.path)), "name a file in it");
  if (writers_.contains(file_identity(file.path)))
    throw Error(std::format("{} names {}, which a stage writes", file.flag(), display(file.path)),
                "choose another path");
  if (const auto folder = written_folder_around(file.path))
    throw Error(std::format("{} names a file in {}, which a stage replaces whole", file.flag(), display(*folder)),
                "choose another path");
  if (knows_sources_ || file.is_expendable()) return;
  throw Error(
      std::format("{} would write over {}, which the pipeline may be meant to read", file.flag(), display(file.path)),
      "choose another path, or remove that file");
}

std::vector<Supervisor::Due> Supervisor::due_among(const std::vector<Job>& jobs) {
  Freshness freshness(programs_of(line_), /*wants_sha256=*/!line_.report_paths.empty());
  std::vector<Due> due;
  for (const auto& job : jobs) {
    const bool has_mistakes = job.diagnostics.count() > 0;
    if (line_.shard && !job.is_in_shard(line_.shard->index, line_.shard->count) && !has_mistakes) continue;
    Due own{{Order::Kind::Run, job}, &report_.add_job(job)};
    JobLog log(log_, job);
    if (line_.pipeline != "-" && !has_mistakes && stop_signal() == 0) {
      const auto folder = line_.state_folder.value_or(job.pipeline.parent_path() / ".kiln");
      own.order.record_path = folder / record_name(job, line_.assignments);
      own.order.fingerprint = freshness.fingerprint(job);
      const auto verdict = line_.force                  ? "`--force` says so"
                           : !line_.print_after.empty() ? "`--print-after` needs a run"
                                                        : freshness.judge(own.order.record_path, own.order.fingerprint);
      if (const auto* record = std::get_if<Record>(&verdict)) {
        own.report->recall(*record);
        log.recall(*record);
        continue;
      }
      own.order.hashes = freshness.take_hashes();
      log.notify(event::Message{Level::Debug, "running, since " + std::get<std::string>(verdict)});
    }
    due.push_back(std::move(own));
  }
  return due;
}

void Supervisor::run_jobs(const std::vector<Job>& jobs) {
  report_.set_name(jobs.front().name());
  const auto due = due_among(jobs);
  // Every shard checks every job, so that all give the same verdict, and none starts a sweep that another refuses.
  const bool is_checked_first = !due.empty() && jobs.size() > 1;
  if (is_checked_first && !check(jobs)) return;
  // A single job reports its own mistakes when it runs.
  const auto is_plainly_harmless = [](const ReportFile& file) {
    return !places::is_remote(file.path) && file.is_expendable();
  };
  const bool may_harm = due.empty() ? !std::ranges::all_of(report_files_, is_plainly_harmless) : !report_files_.empty();
  if (may_harm && !is_checked_first) survey(jobs, [](const auto&...) {});
  if (due.empty() || (knows_sources_ && !drop_harmful_reports())) return;
  const auto width = std::min<std::size_t>(line_.jobs, due.size());
  const int threads = threads_for(line_, width);
  pool_.perform(due.size(), width, [&](std::size_t index) {
    JobReport& report = *due[index].report;
    const auto log = std::make_shared<JobLog>(log_, due[index].order.job);
    Task task{due[index].order,
              [&report, log](const Event& event) {
                log->notify(event);
                report.notify(event);
              },
              [&report](const Reply&) { report.finish(); }};
    task.order.threads = threads;
    report.start();
    return task;
  });
}

}  // namespace kiln
