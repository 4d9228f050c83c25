#include "cli/command_line.hpp"

#include <cstdlib>

#include <CLI/CLI.hpp>

namespace kiln {
namespace {

void add_plugin_flags(CLI::App& command, CommandLine& line) {
  command.add_option("--plugin-path", line.plugin_paths, "A plugin file or folder; KILN_PLUGIN_PATH lists more")
      ->type_name("DIR")
      ->allow_extra_args(false);
}

void add_pipeline_flags(CLI::App& command, CommandLine& line) {
  command.add_option("pipeline", line.pipeline, "The pipeline file")->required();
  command.add_option("--set", line.assignments, "Override an entry of [vars]")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--target", line.targets, "Only this target; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  add_plugin_flags(command, line);
  auto* quiet = command.add_flag_callback(
      "-q,--quiet", [&] { line.least_level = Level::Warning; }, "Print only warnings and errors");
  command.add_flag_callback("-v,--verbose", [&] { line.least_level = Level::Debug; }, "Print details")->excludes(quiet);
  command
      .add_option_function<std::string>(
          "--log-format", [&](const std::string& format) { line.json_log = format == "json"; },
          "How logs are written to standard error")
      ->check(CLI::IsMember({"text", "json"}));
}

}  // namespace

std::variant<CommandLine, Status> parse_command_line(int count, const char* const* arguments) {
  CommandLine line;
  CLI::App app("Exports PyTorch checkpoints as verified, deployable files.", "kiln");
  app.set_version_flag("--version", "kiln " KILN_VERSION " (LibTorch " KILN_TORCH_VERSION ")");
  app.require_subcommand(0, 1);

  auto* run = app.add_subcommand("run", "Run a pipeline");
  add_pipeline_flags(*run, line);
  run->add_option("--report", line.report, "Write a JSON report, on failure too")->type_name("FILE");
  run->add_option("--threads", line.threads, "Threads to compute with")->check(CLI::Range(1, 4096));
  run->add_flag("--force", "Export even if the artifacts are up to date");

  auto* check = app.add_subcommand("check", "Validate a pipeline and print its plan");
  add_pipeline_flags(*check, line);

  auto* stages = app.add_subcommand("stages", "List the stages, or the options of one");
  stages->add_option("name", line.stage, "A stage");
  add_plugin_flags(*stages, line);

  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Status::Ok : Status::Invalid;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return Status::Invalid;
  }
  using enum CommandLine::Command;
  line.command = run->parsed() ? Run : check->parsed() ? Check : Stages;
  const char* listed = std::getenv("KILN_PLUGIN_PATH");
  for (const auto& path : split(listed ? listed : "", ':')) {
    if (!path.empty()) line.plugin_paths.emplace_back(path);
  }
  return line;
}

}  // namespace kiln
