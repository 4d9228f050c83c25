#include "cli/command_line.hpp"

#include <format>
#include <sstream>

#include <CLI/CLI.hpp>

#include <kiln/support/places.hpp>

#include "cli/completion.hpp"

namespace kiln {
namespace {

/// A store is asked only later, once its plugin has been found.
CLI::Validator or_address(const CLI::Validator& on_disk) {
  return {[on_disk](const std::string& path) { return places::is_remote(path) ? "" : on_disk(path); },
          on_disk.get_description()};
}

void locate_addresses(CommandLine& line) {
  for (auto* path : {&line.pipeline, &line.model}) *path = places::located(*path);
  for (auto& path : line.report_paths) path = places::located(path);
  for (auto* path : {&line.state_folder, &line.metrics, &line.checkpoint, &line.recipe.data}) {
    if (*path) *path = places::located(**path);
  }
}

void add_plugin_flags(CLI::App& command, CommandLine& line) {
  command.add_option("--plugin-path", line.plugin_paths, "A plugin file or folder; KILN_PLUGIN_PATH lists more")
      ->type_name("DIR")
      ->allow_extra_args(false);
}

void add_level_flags(CLI::App& command, CommandLine& line) {
  auto* quiet = command.add_flag_callback(
      "-q,--quiet", [&] { line.least_level = Level::Warning; }, "Print only warnings and errors");
  command.add_flag_callback("-v,--verbose", [&] { line.least_level = Level::Debug; }, "Print details")->excludes(quiet);
}

void add_report_flag(CLI::App& command, CommandLine& line) {
  command
      .add_option("--report", line.report_paths,
                  "Write a report, on failure too: JSON, or a page if FILE ends in .html")
      ->type_name("FILE")
      ->allow_extra_args(false);
}

void add_pipeline_flags(CLI::App& command, CommandLine& line) {
  command
      .add_option("pipeline", line.pipeline, "The pipeline file, a folder with a kiln.toml, or - for standard input")
      ->required();
  command.add_option("--set", line.assignments, "Override an entry of [vars]")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--target", line.targets, "Only this target; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  add_plugin_flags(command, line);
  add_level_flags(command, line);
  command
      .add_option_function<std::string>(
          "--log-format", [&](const std::string& format) { line.json_log = format == "json"; },
          "How logs are written to standard error")
      ->check(CLI::IsMember({"text", "json"}));
}

void add_metrics_flag(CLI::App& command, CommandLine& line) {
  command.add_option("--metrics", line.metrics, "Write metrics in Prometheus's text format")->type_name("FILE");
}

Shard parse_shard(const std::string& text) {
  Shard shard;
  char slash = 0;
  std::istringstream parts(text);
  if (parts >> shard.index >> slash >> shard.count && parts.eof() && slash == '/' && shard.index < shard.count &&
      shard.count <= most_shards)
    return shard;
  throw CLI::ValidationError("--shard", text + " is no shard: write I/N, with I from 0 to N - 1");
}

double parse_timeout(const std::string& text) {
  if (const auto seconds = parse_duration(text) ? parse_duration(text) : parse_duration(text + "s")) return *seconds;
  throw CLI::ValidationError("--timeout", text + " is no duration: write seconds, or 90s, 20m or 1.5h");
}

void add_run_flags(CLI::App& run, CommandLine& line) {
  add_report_flag(run, line);
  add_metrics_flag(run, line);
  run.add_flag("--force", line.force, "Export even if the artifacts are up to date");
  run.add_option("--print-after", line.print_after, "Print the graph after this stage or ONNX rewrite; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  run.add_option("--state-dir", line.state_folder, "Where successes are recorded (default: .kiln beside the pipeline)")
      ->type_name("DIR")
      ->envname("KILN_STATE_DIR");
  run.add_option_function<std::string>(
         "--shard", [&](const auto& text) { line.shard = parse_shard(text); },
         "Only this part of the jobs; I counts from 0")
      ->type_name("I/N");
  run.add_option("-j,--jobs", line.jobs, "Jobs to run at a time")->check(CLI::Range(1, 1024));
  run.add_option("--threads", line.threads, "Threads for each job (default: its share of the usable CPUs)")
      ->check(CLI::Range(1, 4096));
  run.add_option_function<std::string>(
         "--timeout", [&](const auto& text) { line.timeout = parse_timeout(text); }, "Fail a job that takes longer")
      ->type_name("DURATION");
}

void add_operator_flag(CLI::App& command, Recipe& recipe) {
  command.add_option("--op-library", recipe.op_libraries, "A library of custom operators that the model needs")
      ->check(CLI::ExistingFile)
      ->allow_extra_args(false);
}

void add_recipe_flags(CLI::App& command, Recipe& recipe) {
  add_operator_flag(command, recipe);
  command.add_flag("--raw-images", recipe.takes_raw_images,
                   "Take uint8 images of any size, and give probabilities or boxes");
  command.add_option("--opset", recipe.opset, "The version of ONNX's operators (default: 18; with a cache, 23)")
      ->check(CLI::Range(9, 25));
  auto* fp16 = command.add_flag("--fp16", recipe.fp16, "Store the weights, and compute, in half precision");
  auto* int8 = command.add_flag("--int8", recipe.int8, "Quantize to 8 bits, as suits the model best")->excludes(fp16);
  command.add_flag("--int4", recipe.int4, "Quantize to 4 bits, with 8 for the layers that need them")
      ->excludes(fp16)
      ->excludes(int8);
  command.add_option("--max-error", recipe.max_error, "The largest drift from the model that may be published")
      ->check(CLI::Range(0.0, 1e9));
}

void add_init_flags(CLI::App& init, CommandLine& line) {
  auto& recipe = line.recipe;
  init.add_option("model", line.model, "The architecture")->required()->check(or_address(CLI::ExistingFile));
  init.add_option("checkpoint", line.checkpoint, "The weights, if not the model file's")
      ->check(or_address(CLI::ExistingPath));
  init.add_option("--format", recipe.format, "What to save, as `format` of the save stage")->default_str("torchscript");
  add_recipe_flags(init, recipe);
  auto* data = init.add_option("--data", recipe.data, "Tensors to calibrate and validate on, as from `kiln data`")
                   ->check(or_address(CLI::ExistingPath));
  init.add_flag("--no-data", recipe.will_lack_data, "Write the best recipe that needs no data, as `kiln export` does")
      ->excludes(data);
  auto* folder = init.add_option("--folder", recipe.folder, "Publish this folder, with the config and tokenizer in it");
  init.add_option("--side-files", recipe.side_files, "Where those are, for a checkpoint that has none")
      ->check(CLI::ExistingDirectory)
      ->needs(folder);
  add_plugin_flags(init, line);
}

void add_export_flags(CLI::App& command, CommandLine& line) {
  const auto add_capture_flag = [&](const std::string& flag, const char* value, const char* summary) {
    const auto pass_on = [&line, flag](const Names& values) {
      for (const auto& each : values) line.capture_flags.push_back(std::format("{}={}", flag, each));
    };
    command.add_option_function<Names>(flag, pass_on, summary)->type_name(value)->allow_extra_args(false);
  };
  command.add_option("source", line.source, "hf:FOLDER_OR_NAME, timm:NAME, or FILE.py:FACTORY")->required();
  command.add_option("-o,--output", line.recipe.folder, "The folder to publish. The capture goes to OUT.kiln")
      ->type_name("OUT")
      ->required();
  add_capture_flag("--task", "TASK", "The head to export, such as feature-extraction (default: the saved one)");
  add_capture_flag("--arg", "NAME=VALUE", "An argument for what builds the model");
  add_capture_flag("--dynamic", "INPUT:AXIS=NAME", "A dynamic axis, or `none` (default: the batch and the length)");
  command.add_option("--format", line.recipe.format, "What the model's file is")
      ->default_str("onnx")
      ->check(CLI::IsMember({"onnx", "torchscript", "pt2", "safetensors", "checkpoint"}));
  add_recipe_flags(command, line.recipe);
  command
      .add_option("--data", line.recipe.data,
                  "Samples to calibrate and validate on, as `kiln data` takes or makes them")
      ->check(CLI::ExistingPath);
  add_report_flag(command, line);
  add_level_flags(command, line);
}

/// Flags that cannot go together are refused here, before a capture has taken its time.
void complete_recipe(Recipe& recipe, const char* usual_format) {
  if (recipe.format.empty()) recipe.format = usual_format;
  const auto refuse = [&](const char* flag, const char* formats) {
    throw CLI::ValidationError(flag,
                               std::format("it has no meaning for `--format {}`: use {}", recipe.format, formats));
  };
  const bool has_only_weights = recipe.format == "safetensors" || recipe.format == "checkpoint";
  if (recipe.opset && (has_only_weights || recipe.format == "torchscript" || recipe.format == "pt2"))
    refuse("--opset", "onnx");
  if (recipe.takes_raw_images && (has_only_weights || recipe.format == "pt2"))
    refuse("--raw-images", "onnx or torchscript");
  if ((recipe.int8 || recipe.int4) && (has_only_weights || recipe.format == "pt2"))
    refuse(recipe.int8 ? "--int8" : "--int4", "onnx or torchscript");
}

}  // namespace

std::variant<CommandLine, Status> parse_command_line(int count, const char* const* arguments) {
  CommandLine line;
  CLI::App app("Exports PyTorch checkpoints as verified, deployable files.", "kiln");
  app.set_version_flag("--version", "kiln " KILN_VERSION " (LibTorch " KILN_TORCH_VERSION ")");
  app.require_subcommand(0, 1);

  using enum CommandLine::Command;
  const auto add_command = [&](CommandLine::Command command, const char* name, const char* summary) {
    return app.add_subcommand(name, summary)->callback([&line, command] { line.command = command; });
  };

  auto* run = add_command(Run, "run", "Run a pipeline");
  add_pipeline_flags(*run, line);
  add_run_flags(*run, line);

  auto* check = add_command(Check, "check", "Validate a pipeline and print its plan");
  add_pipeline_flags(*check, line);

  auto* stages = add_command(Stages, "stages", "List the stages, or the options of one");
  stages->add_option("name", line.name, "A stage");
  stages->add_flag("--markdown", line.markdown, "Print the whole reference")->excludes("name");
  add_plugin_flags(*stages, line);

  add_plugin_flags(*add_command(Schema, "schema", "Print the JSON Schema of pipeline files, for editors"), line);

  auto* inspect = add_command(Inspect, "inspect", "Show what a model, checkpoint, batch or artifact holds");
  inspect->add_option("file", line.model, "The file")->required()->check(or_address(CLI::ExistingPath));
  inspect->add_option("checkpoint", line.checkpoint, "Show how this binds to the model")
      ->check(or_address(CLI::ExistingPath));
  inspect->add_flag("--json", line.json, "Print JSON");
  add_operator_flag(*inspect, line.recipe);
  add_plugin_flags(*inspect, line);

  add_export_flags(*add_command(Export, "export", "Capture a model, and publish it as a folder that serves"), line);

  // Python reads the flags of these two.
  app.add_subcommand("capture", "Capture an architecture as a model file, with your Python");
  app.add_subcommand("data", "Prepare text or images for calibration and validation, with your Python");

  add_init_flags(*add_command(Init, "init", "Print a pipeline for a model file"), line);

  add_command(NewPlugin, "new-plugin", "Write a plugin project into the folder NAME")
      ->add_option("name", line.name, "The name of its stage")
      ->required();

  auto* merge = add_command(Merge, "report", "Work on reports")
                    ->require_subcommand(1)
                    ->add_subcommand("merge", "Join the reports of a sweep's shards");
  merge->add_option("reports", line.shard_reports, "The reports")->required()->check(or_address(CLI::ExistingFile));
  merge->add_option("-o,--output,--report", line.report_paths, "Where to write it, if not to standard output")
      ->type_name("FILE")
      ->allow_extra_args(false);
  add_metrics_flag(*merge, line);

  std::string shell;
  app.add_subcommand("completion", "Print the completions for a shell")
      ->add_option("shell", shell)
      ->required()
      ->check(CLI::IsMember({"bash", "zsh", "fish"}));

  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return std::format("error: {}\n  help: `--help` lists the flags\n", error.what());
  });
  try {
    app.parse(count, arguments);
    complete_recipe(line.recipe, line.command == Export ? "onnx" : "torchscript");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Status::Ok : Status::Invalid;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return Status::Invalid;
  }
  if (!shell.empty()) {
    std::cout << completion_script(app, shell);
    return Status::Ok;
  }
  locate_addresses(line);
  if (std::error_code ignored; std::filesystem::is_directory(line.pipeline, ignored)) line.pipeline /= "kiln.toml";
  return line;
}

}  // namespace kiln
