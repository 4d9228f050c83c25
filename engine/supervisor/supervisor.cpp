#include "supervisor/supervisor.hpp"

#include <algorithm>
#include <format>
#include <iostream>
#include <set>

#include "cli/installation.hpp"
#include "document/plugin_files.hpp"
#include "observers/metrics.hpp"
#include "state/freshness.hpp"
#include "supervisor/cpus.hpp"
#include "supervisor/stopping.hpp"

namespace kiln {
namespace {

std::vector<std::filesystem::path> programs_of(const CommandLine& line) {
  auto programs = plugin_search_path(private_folder(), line.plugin_paths);
  for (const auto* own : {"kiln-worker", "../libkiln_sdk.so", "../libkiln_engine.so"})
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
  if (line_.command == Run || line_.command == Check)
    attempt([&] { jobs = read_jobs({line_.pipeline, line_.assignments, line_.targets}); }, Status::Invalid);
  catch_stop_signals();
  attempt(
      [&] {
        if (line_.command != Run && line_.command != Check) perform_command();
        if (!jobs.empty()) line_.command == Run ? run_jobs(jobs) : print_plans(jobs);
      },
      Status::Failed);
  report_.fail_unfinished();
  if (line_.metrics) attempt([&] { write_metrics(*line_.metrics, report_.json()); }, Status::Failed);
  for (const auto& path : line_.report_paths) attempt([&] { write_report(path, report_.json()); }, Status::Failed);
  return report_.status();
}

void Supervisor::attempt(const std::function<void()>& step, Status on_failure) {
  try {
    step();
  } catch (const std::exception& error) {
    notify(event::Failed{on_failure, error.what()});
  }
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
  std::optional<std::string> first_plan;
  std::set<std::string> mistakes;  // Most are the same in every job.
  std::map<std::string, const Job*> writers;
  const auto report = [&](const Job& job, const event::Failed& failed, const std::string& kind) {
    constexpr std::size_t most_shown = 20;
    if (!mistakes.insert(kind).second || mistakes.size() > most_shown) return;
    JobLog(log_, job).notify(failed);
    report_.notify(failed);
  };
  pool_.perform(jobs.size(), 1, [&](std::size_t index) {
    const Job& job = jobs[index];
    const auto hear = [&](const Event& event) {
      if (const auto* failed = std::get_if<event::Failed>(&event)) report(job, *failed, failed->text);
    };
    const auto finish = [&](const Reply& reply) {
      first_plan = first_plan.value_or(reply.plan);
      for (const auto& path : reply.outputs) {
        const auto [first, is_new] = writers.emplace(path, &job);
        if (is_new) continue;
        const Error clash(std::format("the job {} writes {} too", first->second->label(), display(path)),
                          "put each ${matrix.name} in the path, or its .stem or .parent");
        report(job, {Status::Invalid, clash.what()}, "clash");
      }
    };
    return Task{{Order::Kind::Check, job}, hear, finish};
  });
  return mistakes.empty() ? first_plan : std::nullopt;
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
      const auto verdict =
          line_.force ? "`--force` says so" : freshness.judge(own.order.record_path, own.order.fingerprint);
      if (const auto* record = std::get_if<Record>(&verdict)) {
        own.report->recall(*record);
        log.recall(*record);
        continue;
      }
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
  if (due.empty() || (jobs.size() > 1 && !check(jobs))) return;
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
