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

struct CommandLine {
  enum class Command : std::uint8_t { Run, Check, Stages, Schema, Inspect, Init, NewPlugin, Merge };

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
  std::string format = "torchscript";
  bool int8 = false;
  bool markdown = false;
  bool json = false;
};

/// A status if there is nothing left to do, as after `--help` or bad usage.
std::variant<CommandLine, Status> parse_command_line(int count, const char* const* arguments);

}  // namespace kiln
