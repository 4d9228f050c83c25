#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <kiln/stage/events.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

inline constexpr std::size_t most_shards = 1'000'000;

struct Shard {
  std::size_t index = 0;
  std::size_t count = 1;
};

/// What the pipeline that `kiln init` and `kiln export` write is to do.
struct Recipe {
  std::string format;
  std::optional<int> opset;
  bool fp16 = false;
  bool int8 = false;
  bool int4 = false;
  bool takes_raw_images = false;
  bool will_lack_data =
      false;  ///< If not, a pipeline that data would improve says so, and stays plain until it has some.
  std::optional<double> max_error;
  std::optional<std::filesystem::path> data;
  std::optional<std::filesystem::path> folder;  ///< Where to publish the model with its side files.
  std::optional<std::filesystem::path> side_files;
  std::vector<std::filesystem::path> op_libraries;
};

struct CommandLine {
  enum class Command : std::uint8_t { Run, Check, Stages, Schema, Inspect, Init, Export, NewPlugin, Merge };

  Command command{};
  std::vector<std::filesystem::path> plugin_paths;
  Level least_level = Level::Info;
  bool json_log = false;

  // Running and checking.
  std::filesystem::path pipeline;
  Names assignments;
  Names targets;
  std::optional<Shard> shard;
  bool force = false;
  Names print_after;
  int jobs = 1;
  int threads = 0;
  std::optional<double> timeout;
  std::optional<std::filesystem::path> state_folder;

  // Reporting.
  std::vector<std::filesystem::path> report_paths;
  std::optional<std::filesystem::path> metrics;
  std::vector<std::filesystem::path> shard_reports;  ///< Those to merge.

  // The other commands.
  std::string name;  ///< Of a stage, or of a new plugin.
  std::filesystem::path model;
  std::optional<std::filesystem::path> checkpoint;
  Recipe recipe;
  std::string source;  ///< What to capture.
  Names capture_flags;
  bool markdown = false;
  bool json = false;
};

/// A status if there is nothing left to do, as after `--help` or bad usage.
std::variant<CommandLine, Status> parse_command_line(int count, const char* const* arguments);

}  // namespace kiln
