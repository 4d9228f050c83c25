// The process that loads LibTorch and the plugins. It reports failures as events, so it exits with 0 unless it breaks.
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include <ATen/Parallel.h>
#include <fcntl.h>

#include "cli/command_line.hpp"
#include "cli/installation.hpp"
#include "config/plan.hpp"
#include "loader/plugins.hpp"
#include "observers/channel.hpp"
#include "runner/runner.hpp"
#include "tools/init.hpp"
#include "tools/inspect.hpp"
#include "tools/new_plugin.hpp"
#include "worker/listings.hpp"
#include "worker/schema.hpp"

namespace kiln {
namespace {

void perform(const CommandLine& line, Observer& observer) {
  watch_loading([&](const std::filesystem::path& library) {
    observer.notify(event::Progress{library.empty() ? "" : "loading " + display(library)});
  });
  discover_installed_plugins(line.plugin_paths);
  if (line.threads > 0) at::set_num_threads(line.threads);
  const auto plan = [&] { return make_plan({line.pipeline, line.assignments, line.targets}); };
  switch (line.command) {
    using enum CommandLine::Command;
    case Run: run_plan(plan(), observer); break;
    case Check: std::cout << describe_plan(plan()); break;
    case Stages:
      std::cout << (line.markdown ? stage_reference() : line.name.empty() ? list_stages() : describe_stage(line.name));
      break;
    case Schema: std::cout << pipeline_schema(); break;
    case Inspect: std::cout << tools::inspection(line.model, line.checkpoint, line.json); break;
    case NewPlugin: std::cout << tools::new_plugin(line.name, private_folder()); break;
    case Init:
      std::cout << tools::first_pipeline({line.model, line.checkpoint, line.format, line.int8}, observer);
      break;
  }
}

}  // namespace
}  // namespace kiln

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): the supervisor reports a crash
  ::fcntl(kiln::channel_descriptor, F_SETFD, FD_CLOEXEC);
  kiln::ChannelWriter channel;
  try {
    kiln::perform(std::get<kiln::CommandLine>(kiln::parse_command_line(count, arguments)), channel);
  } catch (const std::exception& error) {
    // The runner reports what goes wrong in a stage, so this went wrong before the first.
    channel.notify(kiln::event::Failed{kiln::Status::Invalid, kiln::explain(error)});
  }
  // Tearing LibTorch's registries down takes time and gains nothing.
  std::_Exit(std::cout.flush() && std::fflush(nullptr) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
